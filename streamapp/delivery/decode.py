"""Turns records into messages: decode once, filter, and work out each identity."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from msgspec.structs import replace

from streamapp import content, records
from streamapp.delivery.item import OVERHEAD, Item
from streamapp.errors import PermanentError
from streamapp.message import Filtered, Message
from streamapp.pipeline import Pipeline
from streamapp.records import CUT_HEADER, MAX_BODY, MAX_PART_HEADERS, MAX_PARTS, Envelope, Record
from streamapp.redaction import explain, redact
from streamapp.settings.plans import Plan

TURN = 0.02
"""How long decoding may keep the event loop from heartbeats and probes."""
_LONGEST_READ = 0.5
_FIRST_CHUNK, _LARGEST_CHUNK = 200, 1000
"""A chunk is no larger than what was read before it, since a slow decoder shows only afterwards."""


class Reader:
    """Decodes one pipeline's records on the event loop, without starving anything else on it."""

    def __init__(self, plan: Plan) -> None:
        self._pipeline = plan.pipeline
        self._parks = plan.parks
        self._parked_topic = plan.topics.parked
        self._turn = asyncio.Lock()

    async def read(self, batch: Sequence[Record], room: int) -> tuple[list[Item], int]:
        """The items of the first records, and how many records that is.

        It stops early once the items weigh ``room`` bytes, or if decoding is slow.
        """
        items: list[Item] = []
        count = 0
        # One partition at a time, so that the loop's delay does not grow with their number.
        async with self._turn:
            until, turn = time.monotonic() + _LONGEST_READ, _Turn()
            while count < len(batch) and (not count or (room > 0 and time.monotonic() < until)):
                chunk: list[Item] = []
                size = min(max(len(items), _FIRST_CHUNK), _LARGEST_CHUNK)
                for record in batch[count : count + size]:
                    count += 1
                    for item in _split(self._pipeline, record, self._may_have_an_entry):
                        chunk.append(item)
                        room -= item.weight
                    if time.monotonic() > turn.end:
                        await turn.give_way()
                    # A compressed body's weight shows only once it is read.
                    if room <= 0 or len(chunk) >= size or content.is_compressed(item.message.body):
                        break
                for step in _steps(self._pipeline):
                    for item in chunk:
                        step(self._pipeline, item)
                        if time.monotonic() > turn.end:
                            await turn.give_way()
                inflated = len(item.message._text or "")
                item.weight += inflated
                room -= inflated
                items += chunk
        return items, count

    def _may_have_an_entry(self, record: Record, envelope: Envelope) -> bool:
        return record.topic == self._parked_topic or (self._parks and envelope.attempt > 1)


class _Turn:
    def __init__(self) -> None:
        self.end = time.monotonic() + TURN

    async def give_way(self) -> None:
        await asyncio.sleep(0)
        self.end = time.monotonic() + TURN


def read_records(pipeline: Pipeline, batch: Iterable[Record]) -> list[Item]:
    """An item for each message in the records. An unreadable one has its error set."""
    items = [item for record in batch for item in _split(pipeline, record)]
    for step in _steps(pipeline):
        for item in items:
            step(pipeline, item)
    return items


def read_message(
    pipeline: Pipeline, envelope: Envelope, body: bytes, key: bytes | None = None
) -> Item:
    item = Item(message_of(pipeline, envelope, body), envelope, key)
    for step in _steps(pipeline):
        step(pipeline, item)
    return item


def refuse(pipeline: Pipeline, record: Record, error: PermanentError) -> Item:
    """An item for a record that none of the pipeline's code may see."""
    try:
        envelope = _envelope(record)
    except PermanentError:
        envelope = None
    return _unreadable(pipeline, envelope, record, error)


def _split(
    pipeline: Pipeline,
    record: Record,
    may_have_an_entry: Callable[[Record, Envelope], bool] = lambda *_: False,
) -> list[Item]:
    """A message with a parked entry stays whole: its parts would wait behind it for ever."""
    body, envelope, headers = record.value or b"", None, 0
    for _, value in record.headers:
        headers += len(value or b"")
    try:
        envelope = _envelope(record)
        if envelope.unblocks == "discard":
            message = message_of(pipeline, envelope, b"")
            return [Item(message, envelope, None, record.topic, record.offset, status="skipped")]
        cut = CUT_HEADER in envelope.headers and not envelope.redrive
        if cut or envelope.overflow or len(body) > MAX_BODY:
            raise _oversized(envelope, body)
        parts: Sequence[bytes] = ()
        if pipeline.split and not may_have_an_entry(record, envelope):
            parts = _parts(pipeline.split(body), headers)
    except BaseException as error:
        return [_unreadable(pipeline, envelope, record, error)]
    key, fault = record.key, None
    # The bridge keys a record by its origin when the order key cannot be read.
    if pipeline.order_key and (key is None or key == envelope.origin.encode()):
        found, fault = _find_key(pipeline, envelope, body)
        key = key or found
    whole = Item(
        message_of(pipeline, envelope, body),
        envelope,
        key,
        record.topic,
        record.offset,
        OVERHEAD + headers + len(body),
        0,
        record.partition,
        fault,
    )
    return [_part(pipeline, whole, *part) for part in enumerate(parts)] if parts else [whole]


def _parts(bodies: Sequence[bytes], headers: int) -> Sequence[bytes]:
    """None at all for a body that stays whole."""
    if len(bodies) < 2:
        return ()
    most = min(MAX_PARTS, MAX_PART_HEADERS // max(headers, 1))
    if len(bodies) > most:
        why = f" with {headers:,} bytes of headers" if most < MAX_PARTS else ""
        reason = f"the body has {len(bodies):,} parts, and the limit{why} is {most:,}"
        raise PermanentError(reason, kind="oversized")
    if not all(isinstance(part, bytes) for part in bodies):
        raise TypeError("split must return a list of bytes")
    return bodies


def _part(pipeline: Pipeline, whole: Item, number: int, body: bytes) -> Item:
    envelope = _of_part(whole.envelope, number)
    message = message_of(pipeline, envelope, body)
    weight = whole.weight - len(whole.message.body) + len(body)
    return replace(whole, message=message, envelope=envelope, weight=weight, part=number)


def _of_part(envelope: Envelope, number: int) -> Envelope:
    return replace(envelope, origin=f"{envelope.origin}#{number + 1}")


def _oversized(envelope: Envelope, body: bytes) -> PermanentError:
    cut = envelope.headers.get(CUT_HEADER, "")
    size = envelope.overflow.size if envelope.overflow else len(body)
    size = int(cut) if cut.isdecimal() and len(cut) < 20 else size
    reason = f"the body has {size:,} bytes, and the limit is {MAX_BODY:,}"
    if not envelope.overflow and len(body) <= MAX_BODY:
        reason = f"the record has {size:,} bytes, with a key or headers too large to be read"
    return PermanentError(reason, kind="oversized")


def _steps(pipeline: Pipeline) -> Sequence[Callable[[Pipeline, Item], None]]:
    """To be run step by step, not item by item: code in the CPU's caches runs a fifth faster."""
    return (_decode, _identify) if pipeline.decode else (_identify,)


def _decode(pipeline: Pipeline, item: Item) -> None:
    if pipeline.decode and not (item.error or item.status):
        try:
            item.message.value = pipeline.decode(item.message)
        except BaseException as error:
            item.error = _poison(error)


def _identify(pipeline: Pipeline, item: Item) -> None:
    if item.error or item.status:
        return
    message = item.message
    try:
        if pipeline.accept and not (verdict := pipeline.accept(message)):
            item.status = "filtered"
            if isinstance(verdict, Filtered):
                item.reason = redact(records.as_text(verdict.reason))[: records.MAX_NAME]
            return
        if item.key_fault:
            raise item.key_fault
        message.identity, canonical = _identity(pipeline, message)
        fingerprint = pipeline.fingerprint(message) if pipeline.fingerprint else b""
        if pipeline.lane:
            message.lane = lane_name(pipeline.lane(message))
        item.done_key = records.done_key(canonical, message.origin, fingerprint)
        if fingerprint and fingerprint == message.origin.encode():
            item.plain_key = records.done_key(canonical, message.origin)
    except BaseException as error:
        message.identity, item.error = (), _poison(error)
        return
    if canonical != message.identity:
        item.former_key = records.done_key(message.identity, message.origin, fingerprint)
        if item.key == _identity_key(message.identity):
            item.home = _identity_key(canonical)


def lane_name(value: object) -> str:
    return records.short_key(records.as_text(_as_part(value)).encode()).decode()


def message_of(
    pipeline: Pipeline, envelope: Envelope, body: bytes, kind: type[Message] = Message
) -> Message:
    message = kind(
        pipeline.name,
        body,
        envelope.origin,
        envelope.received,
        envelope.headers,
        envelope.transport_id,
        envelope.attempt,
        envelope.redrive,
        envelope.force,
    )
    # As keyword arguments these would double the cost.
    message.subject, message.key = envelope.subject, envelope.source_key
    message.tombstone = envelope.tombstone
    return message


def partition_key(pipeline: Pipeline, envelope: Envelope, body: bytes) -> bytes:
    """The order key or the source's key, else the identity, else the origin. It never fails."""
    return _find_key(pipeline, envelope, body)[0]


def early_parts(
    pipeline: Pipeline, envelope: Envelope, body: bytes
) -> list[tuple[Envelope, bytes]]:
    """The records to write for a body. It never fails: delivery splits again, and says why."""
    # The redrive of a dead letter that blocks its key must be found where that key is.
    parts: Sequence[bytes] = ()
    whole = envelope.unblocks or CUT_HEADER in envelope.headers
    if pipeline.split and pipeline.split_early and not whole:
        with contextlib.suppress(BaseException):
            parts = _parts(pipeline.split(body), len(records.encode(envelope)))
    return [(_of_part(envelope, n), part) for n, part in enumerate(parts)] or [(envelope, body)]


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


def _identity(pipeline: Pipeline, message: Message) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its parts as text: as they came, and with the keys of any JSON object in order."""
    found = pipeline.identity(message) if pipeline.identity else ()
    parts = found if isinstance(found, (tuple, list)) else (found,)
    texts = tuple(map(_as_part, parts))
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
    if type(value) is str or type(value) is int:
        return str(value)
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
