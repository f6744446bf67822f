"""Takes the particulars out of an error, so that failures with one cause read alike."""

import re
from functools import lru_cache
from hashlib import blake2b

from streamapp.records import DeadLetter, encode

GROUP_ID = re.compile(r"g[0-9a-f]{8}")

_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)""")
_ABOUT_A_FIELD = re.compile(r"(?:field|column|key|attribute|constraint|relation|Error:) $")
_WORD = re.compile(r"\w+(?:[-.:/+,]\w+)*")
_DIGIT = re.compile(r"\d")
# These numbers are the cause itself.
_ABOUT_A_CODE = re.compile(r"(?:HTTP|status|code|SQLSTATE|Errno|answered)[ :=]{1,2}$", re.I)
_NAMES = frozenset({"utf-8", "utf8", "utf-16", "base64", "ipv4", "ipv6", "sha256"})


def normalise(error: str, message_id: str = "") -> str:
    if len(message_id) > 2 and message_id in error and not _DIGIT.search(message_id):
        error = error.replace(message_id, "#")
    return _WORD.sub(_word, _QUOTED.sub(_quotation, error))


def group_id(pipeline: str, letter: DeadLetter, cause: str) -> str:
    return _hashed(pipeline, letter.kind, letter.error_type, cause)


@lru_cache(maxsize=256)
def _hashed(*parts: str) -> str:
    return "g" + blake2b(encode(parts), digest_size=4).hexdigest()


def _quotation(found: re.Match[str]) -> str:
    """A quotation is the message's own text, unless it names a field."""
    keep = _follows(_ABOUT_A_FIELD, found) or found[0][1:-1].lower() in _NAMES
    return found[0] if keep else "'…'"


def _word(found: re.Match[str]) -> str:
    word = found[0]
    if word.isalpha() or not _DIGIT.search(word) or word.lower() in _NAMES:
        return word
    if len(word) <= 5 and _follows(_ABOUT_A_CODE, found):
        return word
    # One placeholder for ids and numbers, since a hexadecimal id is now and then all digits.
    return "#"


def _follows(pattern: re.Pattern[str], found: re.Match[str]) -> bool:
    return bool(pattern.search(found.string, max(found.start() - 12, 0), found.start()))
