"""How a pipeline would read a body now. No handler runs."""

import msgspec

from streamapp.deadletters.model import Preview
from streamapp.delivery.decode import read_records
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, LocalRecord, as_text
from streamapp.redaction import explain


def preview(pipeline: Pipeline, letter: DeadLetter, body: bytes) -> list[Preview]:
    record = LocalRecord(None, body, letter.redriven().as_headers())
    return [_reading(item) for item in read_records(pipeline, [record])]


def _reading(item: Item) -> Preview:
    if item.error:
        return Preview("unreadable", [], explain(item.error), "")
    identity = [as_text(part) for part in item.message.identity]
    return Preview(
        "filtered" if item.status else "accepted", identity, "", _json(item.message.value)
    )


def _json(value: object) -> str:
    if value is None:
        return ""
    try:
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=repr)).decode()
    except (TypeError, ValueError, RecursionError):
        return as_text(repr(value))
