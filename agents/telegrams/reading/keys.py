"""The keys of a telegram: one that orders it among its flight's, one that tells copies apart."""

import re
from hashlib import blake2b

from agents.telegrams.reading.leads import without_lead
from agents.telegrams.reading.patterns import ADDRESS, ATS_TYPE, STATION
from agents.telegrams.reading.telegram import Telegram

_HASHER = blake2b(digest_size=16)  # quicker to copy than to set up
_SEARCHED_BYTES = 2048  # enough for the longest address list
_CALLSIGN = re.compile(
    rf"\( ?(?:ALR[^-]{{0,30}}-[^-]{{0,200}}|{ATS_TYPE}[A-Z0-9/\s]{{0,30}}+)"
    r"-\s{0,9}([A-Z0-9]{2,12})".encode()
)
_STATION = re.compile(
    rf"(?:METAR|SPECI|TAF)\s{{1,9}}(?:(?:AMD|COR|RTD)\s{{1,9}})?({STATION})\s".encode()
)
_UNTYPED_STATION = re.compile(rf"\b({STATION}) \d{{6}}Z".encode())
_ORIGINATOR = re.compile(rf"[\r\n][ \t]{{0,80}}+(?:\d{{6}} {{1,9}}|\.)({ADDRESS})".encode())


def order_key(body: bytes) -> bytes | None:
    """The callsign, else the weather station, else the originator, found without parsing."""
    head = body[:_SEARCHED_BYTES].upper()
    found = (
        _CALLSIGN.search(head)
        or _STATION.search(head)
        or _UNTYPED_STATION.search(head)
        or _ORIGINATOR.search(head)
    )
    return found[1] if found else None


def fingerprint(telegram: Telegram) -> bytes:
    """Sixteen bytes that are equal for equal content, line ends and padding aside."""
    return content_fingerprint(telegram.content)


def content_fingerprint(text: str) -> bytes:
    """The fingerprint of a stored ``content`` column.

    Fingerprints are stored, so this must never change: BLAKE2b-128 of the UTF-8 text without
    its lead and byte-order marks, parted at ASCII white space and joined by single spaces.
    """
    if text[:4] != "ZCZC":  # which nearly all traffic begins with, and no lead does
        text = without_lead(text)
    words = text.replace("\ufeff", "").encode().split()
    hasher = _HASHER.copy()
    hasher.update(b" ".join(words))
    return hasher.digest()
