"""Leads: lines that belong to the bare telegram after them, but do not look like the start of one.

They are a bulletin's sequence number, a bulletin heading without digits, and a NOTAM's number in
other than ICAO's form. Stored rows exist for which the lead was cut off as a part of its own. So
that such a row is found again, a lead is left out of the content hash, and still takes up a number
among the parts of its message.
"""

import re

from agents.telegrams.reading.patterns import (
    BULLETIN,
    BULLETIN_MARK,
    NOTAM,
    NOTAM_NUMBER,
    Q_LINE,
    REPORT_TYPE,
    SEQUENCE_NUMBER,
    SHORT_BULLETIN,
    UNTYPED_REPORT,
)


class _Gap(bytes):
    """An empty part that can be told from an empty payload."""


GAP: bytes = _Gap()
"""Stands among a message's parts where a lead would, and is no telegram."""

_BREAK = r"[ \t]*+[\r\n]\s*+"
_LEAD = re.compile(
    rf"[\s\ufeff]*+(?:{SEQUENCE_NUMBER}{_BREAK}(?={BULLETIN})"
    rf"|(?:{SEQUENCE_NUMBER}{_BREAK})?{SHORT_BULLETIN}(?: {BULLETIN_MARK})?{_BREAK}"
    rf"(?:(?:MTR|TAF)[A-Z0-9]{{3}}{_BREAK})?(?={REPORT_TYPE}|{UNTYPED_REPORT})"
    rf"|(?!{NOTAM})\(? ?{NOTAM_NUMBER}(?: ++NOTAM[NRC](?: ++{NOTAM_NUMBER})?)?"
    rf"{_BREAK}(?={Q_LINE}))",
    re.ASCII | re.IGNORECASE,
)


def without_lead(text: str) -> str:
    lead = _LEAD.match(text)
    return text[lead.end() :] if lead else text


def is_lead(lines: bytes, next_line: bytes) -> bool:
    following = next_line.decode(errors="replace")
    return without_lead(lines.decode(errors="replace") + following) == following.lstrip()
