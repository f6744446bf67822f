"""Turns records into messages: decode once, filter, and work out each identity."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

import msgspec

from streamapp import content, records
from streamapp.delivery.item import OVERHEAD, Item
from streamapp.errors import PermanentError
from streamapp.message import Message
from streamapp.pipeline import Pipeline
from streamapp.records import MAX_BODY, MAX_PART_HEADERS, MAX_PARTS, Envelope, Record
from streamapp.redaction import explain

TURN = 0.02
"""How long decoding may keep the event loop from heartbeats and probes."""
_LONGEST_READ = 0.5
_CHUNK = 200


class Reader:
    """Decodes one pipeline's records on the event loop, without starving anything else on it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._turn = asyncio.Lock()

    async def read(self, batch: Sequence[Record], room: int) -> tuple[list[Item], int]:
        """The items of the first records, and how many records that is.

        It stops early once the items weigh ``room`` bytes, or if decoding is slow.
        """
        items: list[Item] = []
        count, until = 0, time.monotonic() + _LONGEST_READ
        # One partition at a time, so that the loop's delay does not grow with their number.
        async with self._turn:
            work = _read_while(self._pipeline, batch, items, room, until)
            pause = time.monotonic() + TURN
            for count in work:  # noqa: B007
                if time.monotonic() > pause:
                    await asyncio.sleep(0)
                    pause = time.monotonic() + TURN
        return items, count


def read_records(pipeline: Pipeline, batch: Iterable[Record]) -> list[Item]:
    """An item for each message in the records. An unreadable one has its error set."""
    items = [item for record in batch for item in _split(pipeline, record)]
    for _ in _read(pipeline, items):
        pass
    return items


def read_message(
    pipeline: Pipeline, envelope: Envelope, body: bytes, key: bytes | None = None
) -> Item:
    item = Item(message_of(pipeline, envelope, body), envelope, key)
    for _ in _read(pipeline, [item]):
        pass
    return item


def refuse(pipeline: Pipeline, record: Record, error: PermanentError) -> Item:
    """An item for a record that none of the pipeline's code may see."""
    try:
        envelope = _envelope(record)
    except PermanentError:
        envelope = None
    return _unreadable(pipeline, envelope, record, error)


def _read_while(
    pipeline: Pipeline, batch: Sequence[Record], items: list[Item], room: int, until: float
) -> Iterator[int]:
    """Add to ``items``, yielding the records taken so far wherever it is safe to pause."""
    count = 0
    while count < len(batch) and (not count or (room > 0 and time.monotonic() < until)):
        chunk: list[Item] = []
        # A body that declares an encoding may inflate, which shows only once it is read.
        while count < len(batch) and len(chunk) < _CHUNK and (room > 0 or not chunk):
            parts = _split(pipeline, batch[count])
            chunk += parts
            count += 1
            room -= parts[0].weight if len(parts) == 1 else sum(part.weight for part in parts)
            yield count
            if content.is_compressed(parts[0].message.body):
                break
        for _ in _read(pipeline, chunk):
            yield count
        inflated = len(chunk[-1].message._text or "")
        chunk[-1].weight += inflated
        room -= inflated
        items += chunk


def _split(pipeline: Pipeline, record: Record) -> list[Item]:
    body, envelope = record.value or b"", None
    headers = sum([len(value or b"") for _, value in record.headers])
    try:
        envelope = _envelope(record)
        if envelope.unblocks == "discard":
            message = message_of(pipeline, envelope, b"")
            return [Item(message, envelope, None, record.topic, record.offset, status="skipped")]
        parts = _parts(pipeline, envelope, body, headers)
    except BaseException as error:
        return [_unreadable(pipeline, envelope, record, error)]
    key, fault = record.key, None
    # The bridge keys a record by its origin when the order key cannot be read.
    if pipeline.order_key and (key is None or key == envelope.origin.encode()):
        found, fault = _find_key(pipeline, envelope, body)
        key = key or found
    return [
        Item(
            message_of(pipeline, own, part),
            own,
            key,
            record.topic,
            record.offset,
            OVERHEAD + headers + len(part),
            number,
            record.partition,
            key_fault=fault,
        )
        for number, (own, part) in enumerate(parts)
    ]


def _read(pipeline: Pipeline, items: Sequence[Item]) -> Iterator[None]:
    # Step by step, not item by item: code that stays in the CPU's caches runs a fifth faster.
    for step in (_decode, _identify) if pipeline.decode else (_identify,):
        for item in items:
            if item.error is None and item.status is None:
                try:
                    step(pipeline, item)
                except BaseException as error:
                    item.message.identity, item.error = (), _poison(error)
                yield


def _decode(pipeline: Pipeline, item: Item) -> None:
    assert pipeline.decode
    item.message.value = pipeline.decode(item.message)


def _identify(pipeline: Pipeline, item: Item) -> None:
    message = item.message
    if pipeline.accept and not pipeline.accept(message):
        item.status = "filtered"
        return
    if item.key_fault:
        raise item.key_fault
    message.identity, canonical = _identity(pipeline, message)
    fingerprint = pipeline.fingerprint(message) if pipeline.fingerprint else b""
    if pipeline.lane:
        message.lane = lane_name(pipeline.lane(message))
    item.done_key = records.done_key(canonical, message.origin, fingerprint)
    if fingerprint and fingerprint == records.as_bytes(message.origin):
        item.plain_key = records.done_key(canonical, message.origin)
    if canonical != message.identity:
        item.former_key = records.done_key(message.identity, message.origin, fingerprint)
        if item.key == _identity_key(message.identity):
            item.home = _identity_key(canonical)


def lane_name(value: object) -> str:
    return records.short_key(records.as_text(_as_part(value)).encode()).decode()


def message_of(
    pipeline: Pipeline, envelope: Envelope, body: bytes, kind: type[Message] = Message
) -> Message:
    return kind(
        pipeline.name,
        body,
        envelope.origin,
        envelope.received,
        envelope.headers,
        envelope.transport_id,
        envelope.attempt,
        envelope.redrive,
        envelope.force,
        subject=envelope.subject,
        key=envelope.source_key,
        tombstone=envelope.tombstone,
    )


def partition_key(pipeline: Pipeline, envelope: Envelope, body: bytes) -> bytes:
    """The order key or the source's key, else the identity, else the origin. It never fails."""
    return _find_key(pipeline, envelope, body)[0]


class _NeedsDecoding(BaseException):
    """No `Exception`, so that an ``order_key`` which catches its own errors lets it pass."""


class _Undecoded(Message):
    """Most order keys need only the body, and then the bridge is spared the decoding."""

    def _refuse(self) -> NoReturn:
        raise _NeedsDecoding

    value = property(_refuse)
    identity = property(_refuse)


def _find_key(
    pipeline: Pipeline, envelope: Envelope, body: bytes
) -> tuple[bytes, BaseException | None]:
    """The key, and what ``order_key`` raised if the origin has to stand in for that reason."""
    key: str | bytes | None = None
    try:
        try:
            if pipeline.order_key:
                key = pipeline.order_key(message_of(pipeline, envelope, body, _Undecoded))
            else:
                key = envelope.source_key
            message = None if key else read_message(pipeline, envelope, body).message
        except _NeedsDecoding:
            message = read_message(pipeline, envelope, body).message
            key = pipeline.order_key and pipeline.order_key(message)
        if not key and message and message.identity:
            key = _identity_key(message.identity)
        key = key or envelope.origin
        key = key if isinstance(key, bytes) else records.as_text(key).encode()
        return records.short_key(key), None
    except BaseException as fault:
        return records.short_key(envelope.origin.encode()), fault


def _identity_key(identity: tuple[str, ...]) -> bytes:
    return records.short_key(records.encode(identity))


def _unreadable(
    pipeline: Pipeline, envelope: Envelope | None, record: Record, error: BaseException
) -> Item:
    envelope = envelope or records.foreign_envelope(record)
    message = message_of(pipeline, envelope, record.value or b"")
    weight = OVERHEAD + len(message.body) + len(records.encode(envelope))
    return Item(
        message, envelope, record.key, record.topic, record.offset, weight, error=_poison(error)
    )


def _envelope(record: Record) -> Envelope:
    try:
        return records.read_envelope(record) or records.foreign_envelope(record)
    except (ValueError, RecursionError) as error:
        raise PermanentError(f"the streamapp header is unusable: {error}", kind="poison") from None


def _parts(
    pipeline: Pipeline, envelope: Envelope, body: bytes, headers: int
) -> list[tuple[Envelope, bytes]]:
    if envelope.overflow or len(body) > MAX_BODY:
        cut = envelope.headers.get(records.CUT_HEADER, "")
        size = envelope.overflow.size if envelope.overflow else len(body)
        size = int(cut) if cut.isdecimal() and len(cut) < 20 else size
        raise PermanentError(
            f"the body has {size:,} bytes, and the limit is {MAX_BODY:,}", kind="oversized"
        )
    bodies = pipeline.split(body) if pipeline.split else ()
    if len(bodies) < 2:
        return [(envelope, body)]
    most = min(MAX_PARTS, MAX_PART_HEADERS // max(headers, 1))
    if len(bodies) > most:
        why = f" with {headers:,} bytes of headers" if most < MAX_PARTS else ""
        reason = f"the body has {len(bodies):,} parts, and the limit{why} is {most:,}"
        raise PermanentError(reason, kind="oversized")
    if not all(isinstance(part, bytes) for part in bodies):
        raise TypeError("split must return a list of bytes")
    return [
        (msgspec.structs.replace(envelope, origin=f"{envelope.origin}#{number}"), part)
        for number, part in enumerate(bodies, 1)
    ]


def _identity(pipeline: Pipeline, message: Message) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its parts as text: as they came, and with the keys of any JSON object in order."""
    found = pipeline.identity(message) if pipeline.identity else ()
    parts = found if isinstance(found, tuple | list) else (found,)
    texts = tuple([part if type(part) is str else _as_part(part) for part in parts])
    if not all(map(str.strip, texts)):
        return (), ()
    if "{" not in "".join(texts):
        return texts, texts
    return texts, tuple([_as_part(_with_sorted_keys(part)) for part in parts])


def _with_sorted_keys(value: object) -> object:
    if type(value) is dict:
        return {key: _with_sorted_keys(value[key]) for key in sorted(value, key=str)}
    return list(map(_with_sorted_keys, value)) if type(value) is list else value


def _as_part(value: object) -> str:
    if value is None or value in ([], {}, b""):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _poison(error: BaseException) -> PermanentError:
    if isinstance(error, PermanentError):
        return error
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else explain(error)
    poison = PermanentError(
        f"cannot read the message: {type(error).__name__}: {cause}", kind="poison"
    )
    poison.__cause__ = error
    return poison
