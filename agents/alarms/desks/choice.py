"""Makes the desk that the settings name."""

import pkgutil
import re

from agents.alarms.desks.builtin import BuiltinDesk
from agents.alarms.desks.protocol import Desk, offers
from agents.alarms.desks.rt import RtDesk
from agents.alarms.desks.znuny import ZnunyDesk
from agents.alarms.settings import Settings
from streamapp import SetupError

_METHODS: dict[str, tuple[str, ...]] = {
    "resolve": ("ticket_state", "resolve"),
    "reopen": ("ticket_state", "reopen"),
    "priority": ("ticket_state", "prioritise"),
}


def desk_for(settings: Settings) -> Desk:
    """One that can do all that the settings ask of it."""
    desk = _make(settings)
    for key, action in settings.actions.items():
        methods = _METHODS.get(action, ())
        if action == "resolve" and settings.group.by:  # an alarm may join a resolved group
            methods += ("reopen",)
        if lacking := [method for method in methods if not offers(desk, method)]:
            raise SetupError(
                f'pipelines.alarms.{key} = "{action}" needs a desk with {" and ".join(lacking)}: '
                f'add that to {settings.desk}, or set {key} = "comment"'
            )
    if settings.on_escalate == "priority" and not (settings.priorities or desk.priorities):
        raise SetupError(
            f'pipelines.alarms.on_escalate = "priority" needs priorities, and {settings.desk} has '
            "none of its own: set them, as in priorities = { MAJOR = 2, CRITICAL = 3 }"
        )
    return desk


def _make(settings: Settings) -> Desk:
    if settings.desk == "builtin":
        return BuiltinDesk()
    if settings.desk == "rt" and settings.rt:
        return RtDesk(settings.rt)
    if settings.desk == "znuny" and settings.znuny:
        return ZnunyDesk(settings.znuny)
    try:
        desk = pkgutil.resolve_name(settings.desk)(**settings.desk_options)
    except Exception as error:
        reason = str(error)
        for key, value in settings.desk_options.items():  # any of them may be a secret
            if isinstance(value, str) and value:
                reason = f"<{key}>".join(re.split(rf"(?<!\w){re.escape(value)}(?!\w)", reason))
        raise SetupError(
            f"pipelines.alarms.desk: cannot call {settings.desk} with desk_options: "
            f"{type(error).__name__}: {reason}"
        ) from None
    if not isinstance(desk, Desk):
        raise SetupError(
            f"pipelines.alarms.desk: {settings.desk} must return an agents.alarms.Desk"
        )
    return desk
