"""Completes the times of a weather report, which leave out the month and often the day."""

import re
from calendar import monthrange
from datetime import UTC, datetime, timedelta


def read_validity(span: re.Match[str], issued: datetime) -> dict[str, str]:
    first_day, first_hour, last_day, last_hour = span.groups()
    start = nearest(issued, first_day, first_hour)
    end = start and nearest(start, last_day or first_day, last_hour)
    if start is None or end is None:
        return {}
    if not last_day and end <= start:
        end += timedelta(days=1)
    return {"valid_from": stamp(start), "valid_to": stamp(end)}


def read_old_period(hours: re.Match[str], earliest: datetime) -> dict[str, str]:
    start = next_time(earliest, hours[1])
    end = start and next_time(start + timedelta(hours=1), hours[2])
    return {"valid_from": stamp(start), "valid_to": stamp(end)} if start and end else {}


def beginning(validity: dict[str, str], issued: datetime) -> datetime:
    return datetime.fromisoformat(validity["valid_from"]) if validity else issued.replace(minute=0)


def next_time(earliest: datetime, hour: str, minute: str = "") -> datetime | None:
    """The first moment with this time of day, from ``earliest`` on."""
    hours, minutes = int(hour), int(minute or 0)
    if hours > 24 or minutes > 59:
        return None
    wait = timedelta(hours=hours - earliest.hour, minutes=minutes - earliest.minute)
    return earliest + wait % timedelta(days=1)


def nearest(reference: datetime, day: str, hour: str, minute: str = "00") -> datetime | None:
    """The moment with this day and time that is closest to the reference, in whichever month."""
    days, hours, minutes = int(day), int(hour), int(minute)
    if not 1 <= days <= 31 or hours > 24 or minutes > 59:
        return None
    offset = timedelta(days - 1, hours * 3600 + minutes * 60)
    if abs(days - reference.day) < 12 and days <= max(reference.day, 28):
        return datetime(reference.year, reference.month, 1, tzinfo=UTC) + offset
    months = (divmod(reference.year * 12 + reference.month - 1 + step, 12) for step in (-1, 0, 1))
    candidates = (
        datetime(year, month + 1, 1, tzinfo=UTC) + offset
        for year, month in months
        if days <= monthrange(year, month + 1)[1]
    )
    return min(candidates, key=lambda moment: abs(moment - reference))


def stamp(moment: datetime) -> str:
    return moment.isoformat()[:19] + "Z"
