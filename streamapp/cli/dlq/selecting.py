"""The arguments by which every ``dlq`` command chooses its entries."""

import functools
import shlex
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import replace

from streamapp.cli.bounds import END_TIME, TIME
from streamapp.deadletters import STATUSES, Filter
from streamapp.deadletters.causes import GROUP_ID


def _not_blank(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():  # an unset shell variable must not mean "any"
        raise click.BadParameter("it is empty")
    return value


_OPTIONS = (
    click.argument("names", metavar="[ID|GROUP]...", nargs=-1),
    click.option(
        "--about",
        callback=_not_blank,
        metavar="VALUE",
        help="With exactly this identity part, order key or transport id.",
    ),
    click.option("--pipeline", "-p", callback=_not_blank, help="Only this pipeline's."),
    click.option("--kind", callback=_not_blank, help="Only this kind, such as poison."),
    click.option(
        "--status",
        type=click.Choice([*STATUSES, "any"], case_sensitive=False),
        default="open",
        help="Default: open; for reopen, discarded; with --job, any.",
    ),
    click.option("--since", type=TIME, help="Failed at or after this time, or this long ago: 2h."),
    click.option("--until", type=END_TIME, help="Failed before this time, or by a date's end."),
    click.option("--text", callback=_not_blank, help="With this text in the error, ids or body."),
    click.option("--job", callback=_not_blank, metavar="ID", help="Those that this action moved."),
    click.option(
        "--as-of",
        callback=_not_blank,
        metavar="SNAPSHOT",
        help="No more than the dry run counted that printed this.",
    ),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command receives them as one argument, ``filter``."""

    @functools.wraps(command)
    def gather(
        names: tuple[str, ...],
        about: str | None,
        pipeline: str | None,
        kind: str | None,
        status: Any,
        since: datetime | None,
        until: datetime | None,
        text: str | None,
        job: str | None,
        as_of: str | None,
        **others: object,
    ) -> None:
        names = tuple(name.strip() for name in names)
        groups = tuple(name for name in names if GROUP_ID.fullmatch(name))
        if groups and len(groups) < len(names):
            raise click.UsageError("give ids or groups, not both")
        if since and until and since >= until:
            raise click.UsageError("--since must be earlier than --until")
        source = click.get_current_context().get_parameter_source("status")
        if job and source is ParameterSource.DEFAULT:
            status = "any"
        filter = Filter(
            ids=() if groups else names,
            groups=groups,
            pipeline=pipeline,
            kind=kind,
            status=None if status == "any" else status,
            since=since,
            until=until,
            text=text or "",
            about=(about or "").strip(),
            job=(job or "").strip(),
            as_of=(as_of or "").strip(),
        )
        command(filter=filter, **others)

    decorated: Callable[..., None] = gather
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def is_everything(filter: Filter) -> bool:
    return replace(filter, status="open", as_of="") == Filter()


def command_line(verb: str, filter: Filter, *more: str) -> str:
    """A command that chooses the same entries, for a hint."""
    words = ["streamapp", "dlq", verb, *filter.ids, *filter.groups]
    for name in ("about", "pipeline", "kind", "since", "until", "text", "job", "as_of"):
        if value := getattr(filter, name):
            text = value.isoformat() if isinstance(value, datetime) else value
            words += [f"--{name.replace('_', '-')}", text]
    if filter.status != (None if filter.job else "open") and not filter.ids:
        words += ["--status", filter.status or "any"]
    return shlex.join([*words, *more])
