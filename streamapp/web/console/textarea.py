r"""Carries any bytes through a textarea, which rewrites line ends and cannot hold binary.

The body's usual line end becomes a plain new line, and whatever else would not survive becomes
``\xNN``. JSON has no such escape, so its own backslashes stay as they are.
"""

import re
from collections import Counter

from streamapp.web.console.text import HIDDEN

LINE_ENDS = {"LF": b"\n", "CR LF": b"\r\n", "CR CR LF": b"\r\r\n", "CR": b"\r"}

_LINE_END = re.compile(rb"\r{0,2}\n|\r")
_UNSAFE = re.compile(rf"\\(?=x[0-9a-fA-F]{{2}})|(?!\t){HIDDEN}")
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")


def usual_line_end(body: bytes) -> str:
    counts = Counter(_LINE_END.findall(body))
    return max(LINE_ENDS, key=lambda name: counts[LINE_ENDS[name]])


def to_text(body: bytes, line_end: str) -> str:
    lines = body.decode(errors="surrogateescape").split(LINE_ENDS[line_end].decode())
    return "\n".join(_UNSAFE.sub(_escaped, line) for line in lines)


def to_bytes(text: str, line_end: str) -> bytes:
    lines = re.split(rb"\r\n?|\n", text.encode(errors="backslashreplace"))
    return _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), LINE_ENDS[line_end].join(lines))


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape"))
