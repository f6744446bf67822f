"""Reads one telegram: bytes to text, envelope off, then the text by its kind."""

import re
from datetime import datetime
from typing import Any

from agents.telegrams.reading import ats, cyrillic, envelope, notams, patterns, weather
from agents.telegrams.reading.ats_fields import LAYOUTS
from agents.telegrams.reading.leads import GAP
from agents.telegrams.reading.splitting import split
from agents.telegrams.reading.telegram import (
    MAX_MESSAGE_BYTES,
    MAX_TELEGRAM_BYTES,
    MAX_TELEGRAMS_IN_MESSAGE,
    Telegram,
    Unreadable,
    quote,
)

CAATSM_CATEGORIES = frozenset({"ARR", "CNL", "DEP", "DLA", "FPL", "METAR", "SPECI", "TAF"})
CATEGORIES = frozenset({*LAYOUTS, "METAR", "SPECI", "TAF", "NOTAM", "SVC", ""})
"""Every category that a telegram can have. The empty one is free text in an envelope."""

_MOST_WARNINGS = 20
_PLAIN = bytes(range(0x20, 0x7F)) + b"\r\n"
_COLOUR_CODE = re.compile(patterns.COLOUR_CODE)
_STRAY = re.compile(r"[\x00\x04-\x06\x08\x0e-\x19\x1b-\x1f\x7f]")
# Signals get lines of their own. The rest is what teleprinters and word processors leave behind.
_TIDY = str.maketrans(
    {envelope.STX: f"\n{envelope.STX}\n", envelope.ETX: f"\n{envelope.ETX}\n"}
    | dict.fromkeys("\x07\x1a\ufeff\u200b", "")
    | dict.fromkeys("\t\xa0\u3000", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | {"\uff08": "(", "\uff09": ")"}
)
_BULLETINS = ("bulletin", "numbered_bulletin")
_WEATHER = ("report", *_BULLETINS, "short_bulletin")
_SPACES = re.compile("  +")
_KIND = re.compile(
    rf"(?P<ats>{patterns.ATS})|(?P<notam>{patterns.NOTAM})"
    rf"|(?P<service>{patterns.SERVICE})|(?P<channel_check>CH(?: ?LR \w++)?\Z)"
    rf"|(?P<bulletin>{patterns.BULLETIN})"
    rf"|(?P<report>{patterns.REPORT_TYPE}|{patterns.UNTYPED_REPORT})"
    rf"|(?P<maybe_ats>{patterns.PREAMBLE}\n(?={patterns.ATS})|(?={patterns.ATS_TYPE}-))"
    rf"|(?P<irregular_notam>{patterns.IRREGULAR_NOTAM})"
    rf"|(?P<numbered_bulletin>{patterns.SEQUENCE_NUMBER}\n{patterns.BULLETIN})"
    rf"|(?P<short_bulletin>(?:{patterns.SEQUENCE_NUMBER}\n)?{patterns.SHORT_BULLETIN})",
    re.ASCII,
)


def read(body: bytes, received_at: datetime) -> list[Telegram | Unreadable]:
    """One item for each telegram that a message carries; never an empty list."""
    items: list[Telegram | Unreadable] = []
    for piece in split(body):
        if piece is GAP:
            continue
        try:
            items.append(parse(piece, received_at))
        except Unreadable as error:
            items.append(error)
    return items


def parse(piece: bytes, received_at: datetime) -> Telegram:
    """Read a single telegram, or raise ``Unreadable``.

    ``received_at``, in UTC, supplies the month and year that weather reports leave out.
    """
    telegram = Telegram(content=_decode(piece))
    warnings: list[str] = []
    try:
        text = _tidy(piece, telegram.content, warnings)
        _read(text, telegram, received_at, warnings)
    except Unreadable as error:
        error.content, error.message_id = telegram.content, telegram.message_id
        raise
    if warnings:
        telegram.warnings = tuple(warnings[:_MOST_WARNINGS])
    return telegram


def _decode(piece: bytes) -> str:
    if len(piece) > MAX_TELEGRAM_BYTES:
        reason = (
            f"too large: expected at most {MAX_TELEGRAM_BYTES:,} bytes in a telegram, and "
            f"{MAX_MESSAGE_BYTES:,} bytes or {MAX_TELEGRAMS_IN_MESSAGE:,} telegrams in a message"
        )
    elif piece.startswith(patterns.UTF16_MARKS):
        reason = "encoding: expected ASCII or UTF-8; found UTF-16"
    elif 0 in piece:
        reason = f"binary data: expected text; found a NUL at byte {piece.index(0)}"
    else:
        try:
            return piece.decode()
        except UnicodeDecodeError as error:
            found = f"0x{piece[error.start]:02X} at byte {error.start}"
            reason = f"encoding: expected ASCII or UTF-8; found {found}"
    shown = piece[:MAX_TELEGRAM_BYTES].decode(errors="backslashreplace").replace("\0", r"\x00")
    raise Unreadable(reason, status="header_error", content=shown)


def _tidy(piece: bytes, text: str, warnings: list[str]) -> str:
    """The text with trimmed lines, no blank ones, and no control characters but the signals."""
    if piece.translate(None, _PLAIN):
        text, strays = _STRAY.subn("", _COLOUR_CODE.sub("", text))
        if strays > 4 + len(piece) // 10:
            reason = f"binary data: expected text; found {strays} control characters"
            raise Unreadable(reason, status="header_error")
        if strays:
            warnings.append(f"stray control characters were ignored: {strays}")
        text = text.translate(_TIDY)
    text = "\n".join(filter(None, map(str.strip, text.splitlines())))
    if not text:
        raise Unreadable("the payload is empty: expected a telegram", status=None)
    return text


def _read(spaced: str, telegram: Telegram, received_at: datetime, warnings: list[str]) -> None:
    text = _SPACES.sub(" ", spaced) if "  " in spaced else spaced
    if text.isascii():
        upper = in_latin = text.upper()
    else:
        upper = text.encode().upper().decode()  # ASCII letters only, which keeps every position
        in_latin = cyrillic.latin(upper) if cyrillic.is_cyrillic(text) else upper
    start, end = envelope.unwrap(in_latin, telegram, warnings)
    body = text[start:end]
    if not body:
        raise Unreadable(
            "text: expected a message after the envelope; found nothing",
            status="body_error" if telegram.originator else "header_error",
        )

    if not _read_text(body, upper[start:end], telegram, received_at, warnings):
        raise Unreadable(
            "envelope: expected an address line such as FF ZBTJZPZX, or else an ATS message, "
            f"a weather report, a NOTAM or SVC; found {quote(body)}",
            status="header_error",
        )
    if text is not spaced:
        body = _with_spacing(body, spaced, text.count("\n", 0, start))
    # go-caatsm ends each line of an enveloped text, the last one too.
    telegram.body = body + "\n" if start else body


def _with_spacing(body: str, spaced: str, first_line: int) -> str:
    """The body with the runs of spaces that it was sent with, since tables depend on them."""
    lines = zip(body.split("\n"), spaced.split("\n")[first_line:], strict=False)
    return "\n".join(sent if _SPACES.sub(" ", sent) == line else line for line, sent in lines)


def _read_text(
    body: str, upper: str, telegram: Telegram, received_at: datetime, warnings: list[str]
) -> bool:
    """Fill in the category and its data. False if nothing shows that this is a telegram."""
    found = _KIND.match(upper)
    kind = found.lastgroup if found else None
    data: dict[str, Any] | None = None
    if kind == "ats":
        data = ats.read_message(body, warnings)
    elif found and kind == "maybe_ats":
        data = _read_if_ats(body[found.end() :], warnings)
    elif kind in ("notam", "irregular_notam"):
        data = notams.read_notams(upper if body.islower() else body, warnings)
    elif kind == "service" or (kind == "channel_check" and telegram.message_id):
        words = (upper if body.islower() else body).split()
        data = {"category": "SVC", "text": " ".join(words)}
    elif kind in _WEATHER and _read_weather(body, telegram, received_at, warnings):
        return True

    if data:
        telegram.category, telegram.body_data = data["category"], data
        return True
    test = upper.startswith(("QJH", "RYRY")) and telegram.message_id
    return bool(telegram.primary_address or telegram.originator or kind in _BULLETINS or test)


def _read_weather(
    body: str, telegram: Telegram, received_at: datetime, warnings: list[str]
) -> bool:
    report = weather.read_reports(body, received_at, warnings)
    gives_id = not telegram.message_id
    if report is None:
        # In an envelope, irregular weather would otherwise be stored as free text. It gets the
        # same row as that: it is never refused, and takes no id from its report.
        enveloped = bool(telegram.primary_address or telegram.originator)
        gives_id = gives_id and not enveloped
        try:
            report = weather.read_irregular_reports(body, received_at, warnings)
        except Unreadable as error:
            if not enveloped:
                raise
            warnings.append(str(error))
        if report is None:
            return False
    telegram.category, telegram.body_data = report["type"], report
    if gives_id:
        telegram.message_id, telegram.date_time = weather.identify(report)
    return True


def _read_if_ats(text: str, warnings: list[str]) -> dict[str, str] | None:
    """Read what may be an ATS message; if it does not read as one, it is free text."""
    own = [] if text.startswith("(") else ["the opening bracket is missing"]
    try:
        data = ats.read_message("(" + text.removeprefix("("), own)
    except Unreadable:
        return None
    if "departure_airport" not in data:  # "RCF-" or "LAM-" could open any sentence
        return None
    warnings += own
    return data
