"""Reads a dead-letter topic's records. Whatever is not ours becomes an entry of kind ``junk``."""

import base64
import re
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import msgspec

from streamapp import records
from streamapp.records import Action, DeadLetter, Record, Resolution, Sent
from streamapp.redaction import explain

Fact: TypeAlias = DeadLetter | Action | Resolution | Sent

decode = msgspec.json.Decoder(Fact).decode
decode_letter = msgspec.json.Decoder(DeadLetter).decode
decode_action = msgspec.json.Decoder(Action).decode

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class Parsed(NamedTuple):
    position: int
    fact: Fact
    value: bytes


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def parse(pipeline: str, record: Record) -> Parsed:
    value = record.value or b""
    try:
        fact = decode(value)
        _verify(fact)
    except (ValueError, RecursionError) as error:
        fact = _junk(pipeline, record, error)
        value = records.encode(fact)
    return Parsed(record.offset, fact, value)


def _verify(fact: Fact) -> None:
    """Refuse what has our form, but could not be stored, shown or redriven."""
    if fact.v != records.VERSION:
        raise ValueError(f"its version is {fact.v}, and this release reads {records.VERSION}")
    if isinstance(fact, Sent):
        names, times = [*fact.ids, *fact.discards], []
    elif isinstance(fact, DeadLetter):
        names = [fact.id, fact.repairs or fact.id]
        times = [fact.received_at, *(failure.at for failure in fact.attempts)]
        for text in (fact.body_base64, fact.key_base64):
            if text:
                base64.b64decode(text)
        if fact.overflow and not 0 <= fact.overflow.size < 2**63:
            raise ValueError("its size is not valid")
        if not 0 <= fact.first_received < _LATEST.timestamp():
            raise ValueError("a time in it is not valid")
    else:
        names, times = [fact.id, fact.request if isinstance(fact, Action) else fact.id], [fact.at]
    if not all(map(is_id, names)):
        raise ValueError("an id in it is not valid")
    if not all(time.tzinfo and _EARLIEST <= time < _LATEST for time in times):
        raise ValueError("a time in it is not valid")


def _junk(pipeline: str, record: Record, error: Exception) -> DeadLetter:
    envelope, body = records.foreign_envelope(record), record.value or b""
    return DeadLetter(
        id=records.dead_letter_id(pipeline, envelope.origin, 0),
        pipeline=pipeline,
        kind="junk",
        error=f"not a dead-letter record: {explain(error)}"[: records.MAX_ERROR],
        error_type=type(error).__name__,
        received_at=datetime.fromtimestamp(envelope.received, UTC),
        transport_msg_id=envelope.transport_id,
        subject=envelope.subject,
        stream="",
        consumer="",
        nats_sequence=0,
        deliveries=0,
        headers=records.without_secrets(envelope.headers),
        body=body.decode(errors="replace"),
        body_base64=base64.b64encode(body).decode(),
        origin=envelope.origin,
        first_received=envelope.received,
        identity=[],
        redrive=0,
        repairs="",
        force=False,
        attempts=[],
        partition=-1,
        key_base64=None,
    )
