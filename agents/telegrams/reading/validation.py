"""The strict check of an envelope that ``[aftn] validation_enabled`` turns on."""

import re

from agents.telegrams.reading.patterns import DAY_TIME
from agents.telegrams.reading.telegram import Telegram, Unreadable, quote

_PRIORITY = "priority_indicator", re.compile("SS|DD|FF|GG|KK|QU"), "SS, DD, FF, GG, KK or QU"
_ADDRESS = (
    "icao_address",
    re.compile("[A-Z]{8}|[A-Z]{3}[A-Z0-9]{4}|[A-Z]{4}"),
    "an AFTN address of 8 letters, a SITA address of 7 characters or a location of 4 letters",
)
_TIME = "datetime", re.compile(rf"{DAY_TIME}(?:[0-5]\d)?", re.ASCII), "a day and time, DDHHMM"
_RULES = {
    "priority_indicator": _PRIORITY,
    "primary_address": _ADDRESS,
    "originator": _ADDRESS,
    "date_time": _TIME,
    "originator_date_time": _TIME,
}


def validate(telegram: Telegram) -> None:
    """Raise ``Unreadable`` if a part of the envelope is malformed. Absent parts pass."""
    faults = [
        (error_type, f"{name}: expected {expected}; found {quote(value)}")
        for name, (error_type, pattern, expected) in _RULES.items()
        if (value := getattr(telegram, name))
        and not pattern.fullmatch(value)
        and not (name == "date_time" and _is_dated_by_its_report(telegram))
    ]
    if faults:
        raise Unreadable(
            ". ".join(reason for _, reason in faults),
            status="aftn_error",
            content=telegram.content,
            message_id=telegram.message_id,
            category=telegram.category,
            error_type=faults[0][0] if len(faults) == 1 else "multiple_errors",
        )


def _is_dated_by_its_report(telegram: Telegram) -> bool:
    """Weather without a heading has a full date here, which no envelope supplied."""
    return len(telegram.date_time) == 12 and telegram.message_id.endswith(telegram.date_time)
