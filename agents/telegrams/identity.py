"""When two telegrams are the same one. Identities are stored, so these rules must never change."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b

from agents.telegrams.reading import Telegram, without_lead

_DAY_AND_TIME = re.compile(r"(0[1-9]|[12]\d|3[01])\d{4}(?:\d\d)?", re.ASCII)
_WEATHER = ("METAR", "SPECI", "TAF")
_ISSUE_TIME_DIGITS = 12
_REVISION = re.compile(r"\b(COR|AMD|CC[A-Z]|AA[A-Z]|RR[A-Z]|NIL)\b")


def identify(
    telegram: Telegram, received_at: datetime, key_fields: Sequence[str] = ()
) -> tuple[str, ...]:
    """(message_id, date_time, further fields), or nothing if either of the first two is empty."""
    if not (telegram.message_id and telegram.date_time):
        return ()
    pair: tuple[str, ...] = telegram.message_id, _with_month(telegram.date_time, received_at.date())
    if len(telegram.date_time) == _ISSUE_TIME_DIGITS and telegram.category in _WEATHER:
        # Its pair is only a station and a time, which a forecast or a correction may share.
        revision = _REVISION.search(without_lead(telegram.content).upper())
        pair = (*pair, f"{telegram.category} {revision[1]}" if revision else telegram.category)
    if not key_fields:
        return pair
    # With its name, an empty field is a value like any other and leaves the check on.
    return *pair, *(f"{name}={getattr(telegram, name)}" for name in key_fields)


@lru_cache(maxsize=256)
def _with_month(date_time: str, received: date) -> str:
    """DDHHMM gets the month in which that day last came. Text with no day gets the arrival's."""
    if not (found := _DAY_AND_TIME.fullmatch(date_time)):
        # Channel counters restart daily, so without a day tomorrow's would be conflicts.
        is_full = date_time.isdigit() and len(date_time) >= _ISSUE_TIME_DIGITS
        return date_time if is_full else f"{received} {date_time}"
    day = received + timedelta(days=1)  # the sender's clock or zone may be ahead
    while day.day != int(found[1]):
        day -= timedelta(days=1)
    return f"{day:%Y-%m} {date_time}"


def row_uuid(idempotency_key: str, content_hash: bytes) -> str:
    """The same for every repeat, and shaped like the version 4 ids that go-caatsm gives."""
    x = blake2b(content_hash + idempotency_key.encode(), digest_size=16).hexdigest()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-8{x[17:20]}-{x[20:]}"
