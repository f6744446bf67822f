"""Reads a message's AMQP properties, whatever a publisher has put in them.

aio-pika's decoder refuses a timestamp in nanoseconds, or an id that is not UTF-8, by closing the
connection. The message then comes again, for ever.
"""

import struct
from decimal import Decimal

from streamapp.records import as_text, encode, text_headers

_SHORT_TEXT = b"short text"  # Only properties have this kind; the others are AMQP's field types.

# In the order of their flags, from the highest bit. Those without a name only instruct the broker.
_PROPERTIES = [
    (0x8000 >> position, name, kind)
    for position, (name, kind) in enumerate(
        [
            ("amqp-content-type", _SHORT_TEXT),
            ("amqp-content-encoding", _SHORT_TEXT),
            ("headers", b"F"),
            ("", b"B"),  # delivery mode
            ("", b"B"),  # priority
            ("amqp-correlation-id", _SHORT_TEXT),
            ("amqp-reply-to", _SHORT_TEXT),
            ("", _SHORT_TEXT),  # expiration
            ("id", _SHORT_TEXT),
            ("amqp-timestamp", b"T"),
            ("amqp-type", _SHORT_TEXT),
            ("amqp-user-id", _SHORT_TEXT),
            ("amqp-app-id", _SHORT_TEXT),
        ]
    )
]
_AS_HEADERS = {"amqp-content-type": "Content-Type", "amqp-content-encoding": "Content-Encoding"}
_NUMBERS = {
    kind.encode(): struct.Struct(f">{layout}")
    for kind, layout in zip("tbBsuIilLfdT", "?bBhHiIqqfdQ", strict=True)
}
_LENGTH = struct.Struct(">I")
_DECIMAL = struct.Struct(">Bi")
_DEEPEST = 16


def read_properties(data: bytes) -> tuple[str, dict[str, str]]:
    """The message id, and the headers and other properties as text."""
    flags, at = int.from_bytes(data[:2]), 2
    found: dict[str, object] = {}
    for flag, name, kind in _PROPERTIES:
        if flags & flag:
            found[name], at = _field(kind, data, at, 0)
    found.pop("", None)
    message_id, headers = found.pop("id", ""), found.pop("headers", None)
    if isinstance(headers, dict):
        found = headers | found
    if declared := {usual: found[name] for name, usual in _AS_HEADERS.items() if found.get(name)}:
        # First, so that large headers cannot crowd out what is needed to read the body.
        taken = set(map(str.lower, found))
        found = {name: text for name, text in declared.items() if name.lower() not in taken} | found
    pairs = [(name, _flat(value)) for name, value in found.items()]
    return str(message_id), text_headers(pairs) if pairs else {}


def short_text(data: bytes, at: int) -> tuple[str, int]:
    end = at + 1 + data[at]
    return data[at + 1 : end].decode(errors="backslashreplace"), end


def _flat(value: object) -> object:
    return encode(value) if isinstance(value, bool | dict | list) else value


def _field(kind: bytes, data: bytes, at: int, depth: int) -> tuple[object, int]:
    """A value, and where the next one starts."""
    if kind is _SHORT_TEXT:
        return short_text(data, at)
    if number := _NUMBERS.get(kind):
        return number.unpack_from(data, at)[0], at + number.size
    if kind == b"V":
        return None, at
    if kind == b"D":
        places, digits = _DECIMAL.unpack_from(data, at)
        return Decimal(digits).scaleb(-places), at + _DECIMAL.size
    end = at + 4 + _LENGTH.unpack_from(data, at)[0]
    content = data[at + 4 : end]
    if kind not in (b"F", b"A"):
        return as_text(content), end
    if depth == _DEEPEST:
        return "...", end
    return _collection(content, depth + 1, named=kind == b"F"), end


def _collection(data: bytes, depth: int, *, named: bool) -> object:
    items: dict[object, object] = {}
    at = 0
    try:
        while at < len(data):
            name, at = short_text(data, at) if named else (len(items), at)
            items[name], at = _field(data[at : at + 1], data, at + 1, depth)
    except (IndexError, struct.error):
        items["streamapp-unreadable"] = as_text(data[at : at + 100])
    return items if named else list(items.values())
