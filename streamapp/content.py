"""Reads a body as its ``Content-Encoding`` and ``Content-Type`` declare, and guesses nothing."""

import codecs
import json
import re
import zlib
from collections.abc import Mapping
from encodings import normalize_encoding
from encodings.aliases import aliases
from typing import Any

import msgspec

from streamapp.errors import PermanentError

MAX_INFLATED = 4_000_000
_MOST_MEMBERS = 100

# Each format's window bits for zlib, and the start that it always has.
_COMPRESSIONS = {"gzip": (31, b"\x1f\x8b"), "x-gzip": (31, b"\x1f\x8b"), "deflate": (15, b"\x78")}
_STARTS = tuple(start for _, start in _COMPRESSIONS.values())
_CHARSET = re.compile(r"charset\s*=\s*\"?([\w.:-]{1,40})", re.IGNORECASE)
_TOKEN = re.compile(r"[\w.-]{1,40}")
_CHARSETS = {*aliases, *aliases.values(), "koi8_u"} - {
    name for pair in aliases.items() if pair[1].endswith(("_codec", "_13", "mbcs")) for name in pair
}


def as_text(body: bytes, headers: Mapping[str, str]) -> str:
    declared = {name.lower().replace("_", "-"): value for name, value in headers.items()}
    charset = "utf-8"
    # AMQP's publishers name a charset here as often as a compression, or both: "gzip:UTF-8".
    for token in _TOKEN.findall(declared.get("content-encoding", "").lower())[:4]:
        if token in _COMPRESSIONS:
            body = _inflate(body, token)
        elif _is_charset(token):
            charset = token
    if (named := _CHARSET.search(declared.get("content-type", ""))) and _is_charset(named[1]):
        charset = named[1].lower()
    try:
        return body.decode(charset).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _poison(f"the body is not {charset} text: {error}") from None


def is_compressed(body: bytes) -> bool:
    return body.startswith(_STARTS)


def parse_plain_json(body: bytes) -> Any:
    """A body that is JSON in UTF-8 is read as that, whatever charset it declares.

    Publishers' libraries often name a default that they do not use, and identities depend on it.
    """
    return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8))


def plain_json_text(body: bytes) -> str | None:
    """The text that `parse_plain_json` would read, if it can."""
    try:
        msgspec.json.decode(body := body.removeprefix(codecs.BOM_UTF8), type=msgspec.Raw)
        return body.decode()
    except (ValueError, RecursionError):
        return None


def parse_json(text: str) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError as strict:
            try:
                return json.loads(text)  # Python writes NaN and Infinity, which JSON lacks
            except ValueError:
                raise strict from None
    except (ValueError, RecursionError) as error:
        raise _poison(f"the body is not JSON: {error if text.strip() else 'it is empty'}") from None


def _is_charset(name: str) -> bool:
    """Python also has codecs that are no charsets, and some of them take quadratic time."""
    return normalize_encoding(name.lower()) in _CHARSETS


def _inflate(body: bytes, compression: str) -> bytes:
    bits, start = _COMPRESSIONS[compression]
    if not body.startswith(start):
        return body  # an operator's edit keeps the headers of the body that it replaces
    inflated = bytearray()
    try:
        for _ in range(_MOST_MEMBERS):  # gzip files can be joined end to end
            inflater = zlib.decompressobj(bits)
            inflated += inflater.decompress(body, MAX_INFLATED + 1 - len(inflated))
            if len(inflated) > MAX_INFLATED:
                reason = f"the body inflates to more than the limit of {MAX_INFLATED:,} bytes"
                raise PermanentError(reason, kind="oversized")
            if not inflater.eof:
                raise zlib.error("it is cut short")
            if not (body := inflater.unused_data.lstrip(b"\0")):
                return bytes(inflated)
        raise zlib.error(f"it joins more than {_MOST_MEMBERS} files")
    except zlib.error as error:
        raise _poison(f"the body is not valid {compression}: {error}") from None


def _poison(reason: str) -> PermanentError:
    return PermanentError(reason, kind="poison")
