"""Makes the desk that the settings name."""

import pkgutil
import re

from agents.alarms.desks.builtin import BuiltinDesk
from agents.alarms.desks.protocol import Desk
from agents.alarms.desks.rt import RtDesk
from agents.alarms.desks.znuny import ZnunyDesk
from agents.alarms.settings import Settings
from streamapp import SetupError


def desk_for(settings: Settings) -> Desk:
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
