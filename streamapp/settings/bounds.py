"""The ends of a range as people type them: times and offsets."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, TypeAlias

from pydantic import TypeAdapter

from streamapp.settings.types import Duration

START = datetime.fromtimestamp(0, UTC)
"""Before everything that Kafka holds."""

_TIMES = "a time such as 08:00, 2026-04-02 or 2026-04-02T12:15+02:00, an age such as 2h, or start"
_UNIT_IN_WORDS = re.compile(r"(?<![a-z])(?=([smhd]))(?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day)s?\b")
_WEEKS = re.compile(r"([0-9]{1,4}) ?(?:w|weeks?)")
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?) ?(Z|[+-][0-9:]{2,5})?")
_LONGEST = 2000
_duration = TypeAdapter(Duration)


class Time(NamedTuple):
    at: datetime
    """In UTC."""
    zone_assumed: bool = False
    """The text named no zone and was read as UTC, which its user should be told."""


Offsets: TypeAlias = int | Mapping[int, int]
"""One offset for every partition, or one for each partition that is named."""


def parse_time(text: str, *, end: bool = False) -> Time:
    """Raises ValueError, with words for the person who typed it.

    A time of day is the latest that has passed. As the ``end`` of a range, a date includes its day.
    """
    if found := _time(text, end):
        return found
    raise ValueError(f"cannot read {text[:50]!r}: expected {_TIMES}")


def parse_bound(text: str, *, end: bool = False) -> Time | Offsets:
    """Like `parse_time`, but a bare number is an offset, and so is ``PARTITION:N,...``."""
    compact = re.sub(r"\s*([:,=])\s*", r"\1", text[:_LONGEST].strip())
    if re.fullmatch(r"[0-9]{1,18}", compact):
        return int(compact)
    if re.fullmatch(r"(?:[0-9]{1,9}[:=][0-9]{1,18}(?:[, ]|$))+", compact):
        if re.fullmatch(r"0[0-9]:[0-9]{2}|[0-9]+:0[0-9]", compact):
            raise ValueError(f"{compact!r} looks like a time of day: give its date too")
        pairs = re.findall(r"([0-9]+)[:=]([0-9]+)", compact)
        offsets = {int(partition): int(offset) for partition, offset in pairs}
        if len(offsets) < len(pairs):
            raise ValueError(f"{text[:50]!r} names a partition twice")
        return offsets
    if found := _time(text, end):
        return found
    raise ValueError(
        f"cannot read {text[:50]!r}: expected {_TIMES}; or offsets such as 1500 or 0:1500,1:1620"
    )


def in_words(at: datetime) -> str:
    return "the start" if at <= START else f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _time(text: str, end: bool) -> Time | None:
    text, now = text[:_LONGEST].strip().lower(), datetime.now(UTC)
    if text in ("start", "earliest", "beginning"):
        return Time(START)
    if text in ("now", "end"):
        return Time(now)
    written = re.sub(r" ?(?:utc|gmt|z)$", "Z", text).upper()
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{4}-\d\d-\d\dZ?", written):
            day, zone = date.fromisoformat(written[:10]), UTC if written[10:] else None
            return _in_utc(datetime.combine(day, time.max if end else time.min, zone))
        if re.match(r"\d{4}-\d\d-\d\d|\d{8}T", written):
            # After a date alone, Python would take a zone's digits for the time of day.
            if written[10:11] in ("+", "-"):
                return None
            return _in_utc(datetime.fromisoformat(written))
        if clock := _TIME_OF_DAY.fullmatch(written):
            of_day = time.fromisoformat(f"{clock[1]:0>2}{clock[2]}{clock[3] or ''}")
            at, zone_assumed = _in_utc(datetime.combine(now, of_day))
            return Time(now - (now - at) % timedelta(days=1), zone_assumed)
        age = _UNIT_IN_WORDS.sub(r"\1", text.removeprefix("-").removesuffix("ago").strip())
        if weeks := _WEEKS.fullmatch(age):
            age = f"{7 * int(weeks[1])}d"
        if age[-1:].isalpha():  # a bare number says neither seconds nor hours
            return Time(max(now - timedelta(seconds=_duration.validate_python(age)), START))
    return None


def _in_utc(at: datetime) -> Time:
    return Time(max(at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC), START), not at.tzinfo)


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def moment(seconds: float) -> datetime:
    """Seconds since the epoch from a record, kept within what a `datetime` can hold."""
    return datetime.fromtimestamp(min(max(seconds, 0), 2**37), UTC)
