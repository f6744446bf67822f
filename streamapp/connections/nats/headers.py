"""The header block of a NATS message, whatever text or bytes it holds."""

import re
from collections.abc import Mapping
from functools import lru_cache

from streamapp.errors import PermanentError
from streamapp.records import MAX_HEADERS, as_text, text_headers

# Even with every character escaped, a block this short fits in an envelope.
_SURELY_FITS = MAX_HEADERS // 8


def read_headers(block: bytes) -> dict[str, str]:
    """A repeated name gets its values with commas between them, and a bare word an empty value."""
    headers: dict[str, str] = {}
    repeats: dict[str, list[str]] = {}
    for line in block.decode("utf-8", "backslashreplace").split("\r\n")[1:]:
        if line:
            name, _, value = line.partition(":")
            if name in headers:
                repeats.setdefault(name, [headers[name]]).append(value.strip())
            else:
                headers[name] = value.strip()
    for name, values in repeats.items():
        headers[name] = ", ".join(values)
    return headers if len(block) <= _SURELY_FITS else text_headers(headers.items())


def write_headers(headers: Mapping[str, str]) -> bytes:
    """A line end in a value becomes a space. A name that cannot be sent is a `PermanentError`."""
    block = "NATS/1.0\r\n"
    for name, value in headers.items():
        if not (type(value) is str and value.isprintable()):
            value = as_text(value).replace("\r", " ").replace("\n", " ")
        block += f"{_checked(name)}: {value}\r\n"
    return f"{block}\r\n".encode()


@lru_cache(maxsize=256)
def _checked(name: str) -> str:
    if not re.fullmatch(r"[!-9;-~]+", name):
        raise PermanentError(
            f"{name[:100]!r} cannot name a NATS header: use ASCII without spaces or colons"
        )
    return name
