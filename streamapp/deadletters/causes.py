"""Takes the particulars out of an error, so that failures with one cause read alike."""

import re
from functools import lru_cache
from hashlib import blake2b

from streamapp.records import DeadLetter, encode

GROUP_ID = re.compile(r"g[0-9a-f]{8}")

_PARTICULAR = re.compile(
    r"""(?<!\w)(?P<quoted>'[^']*'|"[^"]*")(?!\w)"""
    r"|(?<=\)=)(?P<row>\([^)]*\))"  # PostgreSQL's Key (column)=(value)
    r"|-?\w+(?:[-.:+,@]\w+)*"
)
_VARYING = re.compile(r"[\d@]")
# What follows these is the cause itself.
_BEFORE_A_FIELD = re.compile(r"(?:field|column|attribute|constraint|relation|KeyError:) $")
_BEFORE_A_CODE = re.compile(r"(?:HTTP|status|code|SQLSTATE|Errno|answered|field)[ :=]{1,2}$", re.I)
_EXAMPLE = re.compile(r"(\b(?:such as|for example,?|e\.g\.,?) .+?)(?=[;,.:]\s|\)|$)")
_NAMES = frozenset({"utf-8", "utf8", "utf-16", "base64", "ipv4", "ipv6", "sha256"})


def normalise(error: str, message_id: str = "") -> str:
    """Ids and numbers both become ``#``, since a hexadecimal id is now and then all digits."""

    def general(found: re.Match[str]) -> str:
        text = found[0]
        if found["quoted"]:
            return text if _follows(_BEFORE_A_FIELD, found) or text[1:-1] in _NAMES else "'…'"
        if found["row"]:
            return "(…)"
        if text != message_id and (text.isalpha() or not _VARYING.search(text)):
            return text
        is_code = len(text) <= 5 and _follows(_BEFORE_A_CODE, found)
        return text if is_code or text.lower() in _NAMES else "#"

    return _PARTICULAR.sub(general, error)


def wording(error: str, message_id: str = "") -> str:
    """The cause as it is shown: an example that the error itself gives is no particular."""
    parts = _EXAMPLE.split(error)
    parts[::2] = [normalise(part, message_id) for part in parts[::2]]
    return "".join(parts)


def group_id(pipeline: str, letter: DeadLetter, cause: str) -> str:
    return _hashed(pipeline, letter.kind, letter.error_type, cause)


@lru_cache(maxsize=256)
def _hashed(*parts: str) -> str:
    return "g" + blake2b(encode(parts), digest_size=4).hexdigest()


def _follows(pattern: re.Pattern[str], found: re.Match[str]) -> bool:
    return bool(pattern.search(found.string, max(found.start() - 12, 0), found.start()))
