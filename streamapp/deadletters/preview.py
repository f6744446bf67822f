"""How a pipeline would read a body now. No handler runs."""

from dataclasses import dataclass

import msgspec

from streamapp.deadletters.model import Reading
from streamapp.delivery.reading import Item, read_records
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, Headers, as_text
from streamapp.redaction import explain


@dataclass
class _Record:
    value: bytes | None
    headers: Headers
    key: bytes | None = None
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: int = 0


def preview(pipeline: Pipeline, letter: DeadLetter, body: bytes) -> list[Reading]:
    record = _Record(body, letter.redriven().as_headers())
    return [_reading(item) for item in read_records(pipeline, [record])]


def _reading(item: Item) -> Reading:
    if item.error:
        return Reading("unreadable", [], explain(item.error), "")
    identity = [as_text(part) for part in item.message.identity]
    return Reading(
        "filtered" if item.status else "accepted", identity, "", _json(item.message.value)
    )


def _json(value: object) -> str:
    if value is None:
        return ""
    try:
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=repr)).decode()
    except (TypeError, ValueError, RecursionError):
        return as_text(repr(value))
