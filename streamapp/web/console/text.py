"""How bodies, times and numbers are shown."""

import re
from datetime import UTC, datetime

from markupsafe import Markup, escape

from streamapp.redaction import printable
from streamapp.settings.bounds import span

HIDDEN = (
    "[\x00-\x1f\x7f-\xa0\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ufffe\uffff"
    "\udc80-\udcff]"
)
"""What cannot be seen or disturbs its neighbours, and bytes that are not UTF-8."""
MAX_SHOWN = 20_000

_ASCII_NAMES = (
    "NUL SOH STX ETX EOT ENQ ACK BEL BS TAB LF VT FF CR SO SI "
    "DLE DC1 DC2 DC3 DC4 NAK SYN ETB CAN EM SUB ESC FS GS RS US"
)
_NAMES = dict(enumerate(_ASCII_NAMES.split())) | {0x7F: "DEL", 0xA0: "NBSP", 0xFEFF: "BOM"}


def visible(body: bytes) -> Markup:
    """The start of a body, with a label in place of each hidden character."""
    text = escape(body[:MAX_SHOWN].decode(errors="surrogateescape"))
    return Markup(re.sub(HIDDEN, _label, str(text)))


def _label(found: re.Match[str]) -> str:
    code = ord(found[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f'<span class="control byte">{code - 0xDC00:02X}</span>'
    label = f'<span class="control">{_NAMES.get(code, f"U+{code:04X}")}</span>'
    return label + "\n" if found[0] == "\n" else label


def prose(text: str) -> Markup:
    """An error's text, with what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def verbatim(text: str) -> Markup:
    """Text that keeps its lines and tabs."""
    return escape(re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text))


def number(value: float) -> str:
    return f"{value:,.1f}" if 0 < value < 10 and value != int(value) else f"{value:,.0f}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def moment(at: datetime) -> Markup:
    return _time(at, _in_full(at))


def ago(at: datetime) -> Markup:
    return _time(at, f"{span((datetime.now(UTC) - at).total_seconds())} ago")


def _in_full(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _time(at: datetime, text: str) -> Markup:
    tag = Markup('<time datetime="{}" title="{}">{}</time>')
    return tag.format(at.isoformat(timespec="seconds"), _in_full(at), text)
