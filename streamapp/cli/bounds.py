"""``--from`` and ``--to``."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import click

from streamapp.settings.bounds import Offsets, Time, in_words, parse_bound, parse_time


class _Bound(click.ParamType):
    def __init__(self, name: str, parse: Callable[[str], Time | Offsets]) -> None:
        self.name = name
        self._parse = parse

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> datetime | Offsets:
        try:
            bound = self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not isinstance(bound, Time):
            return bound
        if bound.zone_assumed:
            click.echo(
                f"Note: {value!r} names no zone, and is read as {in_words(bound.at)}.", err=True
            )
        return bound.at


TIME = _Bound("time", parse_time)
END_TIME = _Bound("time", partial(parse_time, end=True))
TIME_OR_OFFSETS = _Bound("time|offsets", parse_bound)
END_TIME_OR_OFFSETS = _Bound("time|offsets", partial(parse_bound, end=True))


def check_order(start: object, end: object) -> None:
    if isinstance(start, datetime):
        if start > datetime.now(start.tzinfo):
            raise click.UsageError(f"--from is {in_words(start)}, which is in the future")
        if isinstance(end, datetime) and end < start:
            raise click.UsageError(f"--to is {in_words(end)}, which is before --from")
