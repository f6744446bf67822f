"""Every format that streamapp writes to Kafka. Each carries its version.

A reader ignores fields that it does not know, so adding an optional one keeps the version.
"""

import base64
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Literal, Protocol, TypeAlias

import msgspec

from streamapp import clock

VERSION = 1

# Kafka's default limit is 1 MiB. A body, its headers and its history fit within that together.
MAX_RECORD = 1_000_000
MAX_BODY = 900_000
MAX_READ = 16 * 2**20
"""Of a value that another producer has compressed to fit that limit."""
MAX_HEADERS = 32_000
MAX_KEY = 256
MAX_SOURCE_KEY = 4_000
MAX_NAME = 500
MAX_ERROR = 1_000
MAX_TRACEBACK = 4_000
MAX_HISTORY = 10
MAX_RESULT = 1_000
MAX_PARTS = 5_000
MAX_PART_HEADERS = 8_000_000
"""Each part of a split body carries a copy of the headers. This bounds all copies together."""

RETRY_TOPICS = 8
ENVELOPE_HEADER = "streamapp"
CUT_HEADER = "streamapp-cut-from-bytes"

encode = msgspec.json.Encoder().encode

Headers: TypeAlias = Sequence[tuple[str, bytes]]
Outgoing: TypeAlias = tuple[bytes | None, bytes | None, Headers]
"""A record to write: key, value, headers."""


class Record(Protocol):
    """A record as read from Kafka."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass
class LocalRecord:
    """A `Record` that was made in this process, for a preview or a test."""

    key: bytes | None
    value: bytes | None
    headers: Headers
    topic: str = "test"
    partition: int = 0
    offset: int = 0
    timestamp: int = 0


@dataclass(frozen=True)
class Topics:
    """One pipeline's topics. All but `parked` exist whatever the settings say."""

    prefix: str
    pipeline: str

    def _named(self, role: str) -> str:
        return f"{self.prefix}.{self.pipeline}.{role}"

    @property
    def input(self) -> str:
        return self._named("in")

    @property
    def retries(self) -> tuple[str, ...]:
        return tuple(self._named(f"retry.{step}") for step in range(1, RETRY_TOPICS + 1))

    @property
    def changelog(self) -> str:
        return self._named("changelog")

    @property
    def parked(self) -> str:
        return self._named("parked")

    @property
    def dead_letters(self) -> str:
        """One partition, so that entries and the actions on them have one order."""
        return self._named("dlq")

    @property
    def overflow(self) -> str:
        return self._named("overflow")


def control_topic(prefix: str) -> str:
    return f"{prefix}.control"


def short_key(key: bytes) -> bytes:
    return key if len(key) <= MAX_KEY else b"~" + blake2b(key, digest_size=16).hexdigest().encode()


def bounded_source_key(key: bytes | None) -> bytes | None:
    """A digest stands in for a key that would crowd the envelope, and still tells keys apart."""
    return short_key(key) if key and len(key) > MAX_SOURCE_KEY else key


def partition_for(key: bytes, count: int) -> int:
    """CRC-32, as in librdkafka. Markers live in a key's partition, so this can never change."""
    return zlib.crc32(key) % count


# Input and retry topics: the body unchanged, and an envelope in one header.


class Failure(msgspec.Struct, omit_defaults=True):
    attempt: int
    at: datetime
    error: str
    error_type: str = ""


class Overflow(msgspec.Struct):
    """Where a body too large for one record is kept: in pieces, on the topic's one partition."""

    topic: str
    offsets: list[int]
    size: int
    sha256: str


class Envelope(msgspec.Struct, omit_defaults=True, gc=False):
    """What streamapp knows about a message: where it came from, and which delivery this is."""

    v: int
    origin: str
    received: float
    """Seconds since the epoch."""
    subject: str = ""
    """The NATS subject, RabbitMQ routing key or Kafka topic."""
    stream: str = ""
    """The JetStream stream or RabbitMQ exchange."""
    consumer: str = ""
    """The JetStream consumer or RabbitMQ queue."""
    sequence: int = 0
    transport_id: str = ""
    headers: dict[str, str] = {}
    overflow: Overflow | None = None
    attempt: int = 1
    due: float = 0.0
    history: list[Failure] = []
    redrive: int = 0
    repairs: str = ""
    """The id of the dead letter that this record redrives."""
    force: bool = False
    held: float = 0.0
    """When its lane first held it."""
    unblocks: Literal["redrive", "discard"] | None = None
    """This record tells a blocked key what became of its dead letter, which `repairs` names."""
    source_key: bytes | None = None
    """The key of the Kafka record that it first came in."""
    tombstone: bool = False
    """That record had no value."""

    def as_headers(self) -> Headers:
        return [(ENVELOPE_HEADER, encode(self))]


_decode_envelope = msgspec.json.Decoder(Envelope).decode
_LAST_TIME = 253_402_000_000  # the year 9999, beyond which datetime cannot count


def read_envelope(record: Record) -> Envelope | None:
    """None if another producer wrote the record. Raises ValueError if the header is unusable."""
    for name, value in record.headers:
        if name == ENVELOPE_HEADER:
            if len(value or b"") > MAX_RECORD - MAX_BODY:
                raise ValueError("it is too long")
            envelope = _decode_envelope(value or b"")
            if envelope.v != VERSION:
                raise ValueError(f"its version is {envelope.v}, and this release reads {VERSION}")
            if not (envelope.origin and envelope.attempt > 0 and envelope.redrive >= 0):
                raise ValueError("its origin, attempt or redrive number is not valid")
            if not 0 <= envelope.received < _LAST_TIME:
                raise ValueError("its receive time is not valid")
            return envelope
    return None


def foreign_envelope(record: Record) -> Envelope:
    """The timestamp in the origin keeps a recreated topic's offsets apart from the old ones."""
    position = f"{record.topic}:{record.partition}:{record.offset}"
    # A producer may leave the timestamp out, as -1. The message is then as old as this reading.
    written = record.timestamp / 1000 if record.timestamp >= 0 else clock.now()
    return Envelope(
        VERSION,
        origin=f"kafka:{position}:{record.timestamp}",
        received=min(written, _LAST_TIME - 1),
        subject=record.topic,
        transport_id=position,
        headers=text_headers(pair for pair in record.headers if pair[0] != ENVELOPE_HEADER),
        source_key=bounded_source_key(record.key),
        tombstone=record.value is None,
    )


def text_headers(headers: Iterable[tuple[object, object]]) -> dict[str, str]:
    """A source's headers as text. Those that do not fit in MAX_HEADERS are counted and left out."""
    kept: dict[str, str] = {}
    room, dropped = MAX_HEADERS, 0
    for pair in headers:
        name, value = map(as_text, pair)
        size = len(encode((name, value)))
        if size <= room:
            kept[name], room = value, room - size
        else:
            dropped += 1
    if dropped:
        kept["streamapp-headers-dropped"] = str(dropped)
    return kept


def size_of(headers: Mapping[str, str]) -> int:
    """What they count against MAX_HEADERS."""
    return sum(len(encode(pair)) for pair in headers.items())


def as_bytes(body: object) -> bytes:
    """A body is bytes, text, or anything else as JSON."""
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    return body.encode() if isinstance(body, str) else msgspec.json.encode(body, enc_hook=_dump)


def _dump(model: object) -> object:
    """A pydantic model, under the names by which a typed handler reads it."""
    if not hasattr(model, "model_dump_json"):
        raise TypeError(f"a {type(model).__name__} cannot be written as JSON")
    return msgspec.Raw(model.model_dump_json(by_alias=True))


def as_text(value: object) -> str:
    """Anything as text that JSON and UTF-8 can carry."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value).encode(errors="backslashreplace").decode()


# The changelog: markers. Each is a JSON list that starts with its version, under the key that
# `done_key`, `progress_key`, `filtered_key` or `freed_key` makes. A freed key's has nothing more.
# A duplicate writes its marker again, so that a marker outlives every record that it speaks for.


class Done(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Every effect of the message with this identity is done."""

    v: int
    origin: str
    """Whose delivery did the work. The first release left it empty for a ``duplicate``."""
    redrive: int
    result: str | None
    duplicate: bool = False
    """The handler returned `DUPLICATE`."""
    inbox: int = 0
    """The time of its inbox row, if it has one."""
    place: int = -1
    """For a redrive that took its dead letter's place in line: that place."""


class Progress(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The next delivery that an origin is owed. Records from before it have been dealt with.

    A retry moves it to the next attempt, and a dead letter to the next redrive.
    """

    v: int
    redrive: int
    attempt: int
    inbox: tuple[int, int] | None = None
    """For a dead letter whose effects are committed: its inbox row's redrive and time."""


class Filtering(msgspec.Struct, array_like=True, gc=False):
    """Why an origin was filtered. Only a trace reads it."""

    v: int
    reason: str


read_done = msgspec.json.Decoder(Done).decode
read_progress = msgspec.json.Decoder(Progress).decode


def kept_result(returned: object) -> str | None:
    """What a marker keeps of a handler's return value."""
    return as_text(returned)[:MAX_RESULT] if isinstance(returned, str | int) else None


def done_key(identity: tuple[str, ...], origin: str, fingerprint: bytes = b"") -> bytes:
    return short_key(encode(identity or origin) + fingerprint.hex().encode())


def progress_key(origin: str) -> bytes:
    return short_key(b"@" + origin.encode())


def filtered_key(origin: str) -> bytes:
    return short_key(b"-" + origin.encode())


def freed_key(origin: str, redrive: int) -> bytes:
    """Marks a dead letter that was redriven or discarded, and so may never block a key again."""
    return short_key(b"!%d:%s" % (redrive, origin.encode()))


# The parked topic: the key is `dead_letter_id`, the value the body, and there are two headers.
# A dead letter's entry has an empty value, and a tombstone deletes an entry.

PARKED_HEADER = "parked"
ParkedState: TypeAlias = Literal["behind", "held", "retry", "dead"]


class Parked(msgspec.Struct, omit_defaults=True, gc=False):
    """A message's place in the queue of its order key. The other header is its envelope."""

    v: int
    id: str
    key: bytes
    place: str
    """Sorts as the input topic does."""
    state: ParkedState
    """It waits for its turn or for its lane; or it has failed, and the key waits for it."""
    origin: str
    since: float
    redrive: int = 0
    attempt: int = 1
    lane: str = ""
    cause: str = ""
    due: float = 0.0
    """When its retry, or its lane's next probe, was due."""
    held: float = 0.0
    strikes: int = 0
    """The outages that it has met."""
    done_key: bytes = b""
    """For a dead letter: the key of the marker that would show it done."""
    aside: bool = False
    """It failed under loose ordering, so it has left its key's line and blocks nobody."""

    @property
    def line(self) -> bytes:
        """Entries with the same value wait for one another."""
        return self.id.encode() if self.aside else self.key


def read_parked(record: Record) -> Parked | None:
    """None for a deletion, and for junk."""
    try:
        entry = msgspec.json.decode(dict(record.headers)[PARKED_HEADER], type=Parked)
    except (KeyError, ValueError, TypeError):
        return None
    return entry if entry.v == VERSION and record.value is not None else None


# The dead-letter topic: entries, and what has happened to them since.


UNSENT = "its effects are committed, so its redrive only sends again and takes no edit"


class DeadLetter(msgspec.Struct, tag="dead_letter", kw_only=True):
    """A message that was given up, with its cause and all that a redrive needs."""

    v: int = VERSION
    id: str
    pipeline: str
    kind: str
    error: str
    error_type: str
    received_at: datetime
    """When it became a dead letter."""
    transport_msg_id: str
    subject: str
    stream: str
    consumer: str
    nats_sequence: int
    deliveries: int
    reply: str = ""
    headers: dict[str, str]
    body: str
    """For reading. `body_base64` or `overflow`, where one is set, has the exact bytes."""
    body_base64: str | None = None
    overflow: Overflow | None = None
    origin: str
    first_received: float
    identity: list[str]
    redrive: int
    repairs: str
    """The id of the entry whose redrive failed and left this one."""
    force: bool
    attempts: list[Failure]
    partition: int
    key_base64: str | None
    message_id: str = ""
    """Of a message that has no identity because it is unreadable, if its error could tell."""
    traceback: str = ""
    """Of an exception that nobody foresaw."""
    blocks: bool = False
    """Later messages of its key wait for it, under strict ordering."""
    source_key: bytes | None = None
    tombstone: bool = False

    def exact_body(self) -> bytes:
        """The original bytes, unless `overflow` has them."""
        return (
            self.body.encode() if self.body_base64 is None else base64.b64decode(self.body_base64)
        )

    def redriven(self, *, force: bool = False) -> Envelope:
        """The envelope that sends this message back: the same origin, and a fresh schedule."""
        return Envelope(
            VERSION,
            self.origin,
            self.first_received,
            self.subject,
            self.stream,
            self.consumer,
            self.nats_sequence,
            self.transport_msg_id,
            {name: text for name, text in self.headers.items() if text != _MASK},
            redrive=self.redrive + 1,
            repairs=self.id,
            force=force,
            source_key=self.source_key,
            tombstone=self.tombstone,
        )

    def unblocking(self, redrive: Outgoing | None = None) -> Outgoing:
        """The record that tells its blocked key of a redrive, or else of a discard."""
        if redrive is None:
            envelope = Envelope(
                VERSION,
                self.origin,
                self.first_received,
                redrive=self.redrive + 1,
                repairs=self.id,
                unblocks="discard",
            )
            return None, b"", envelope.as_headers()
        key, body, headers = redrive
        envelope = msgspec.structs.replace(_decode_envelope(headers[0][1]), unblocks="redrive")
        return key, body, envelope.as_headers()


class Resolution(msgspec.Struct, tag="resolution", kw_only=True):
    """A redriven message has ended well."""

    v: int = VERSION
    id: str
    at: datetime
    outcome: Literal["done", "duplicate", "filtered"]
    result: str | None = None


class Action(msgspec.Struct, tag="action", kw_only=True, omit_defaults=True):
    """An operator's decision. It counts only if the entry is still as they saw it."""

    v: int
    id: str
    action: Literal["redrive", "discard", "restore"]
    """``restore`` is how a reopening is stored."""
    expects: int
    """How many actions on the entry have counted before this one."""
    request: str
    """Shared by the actions of one command, which learns by it which of them counted."""
    by: str
    at: datetime
    reason: str = ""
    force: bool = False
    body: Overflow | None = None
    """The edited body of a redrive."""
    unblocks: bool = False
    """A discard that its blocked key has to hear of."""


class Sent(msgspec.Struct, tag="sent", kw_only=True):
    """The input topic has confirmed the redrives of these entries."""

    v: int = VERSION
    ids: list[str]
    discards: list[str] = []
    """Entries whose keys have been told of a discard. Apart, so that none passes for a redrive."""


def dead_letter_id(pipeline: str, origin: str, redrive: int) -> str:
    return f"{id_stem(pipeline, origin)}-{redrive}"


def id_stem(pipeline: str, origin: str) -> str:
    """What the ids of one origin's dead letters start with."""
    return blake2b(encode((pipeline, origin)), digest_size=10).hexdigest()


_MASK = "***"
_SECRET_HEADER = re.compile(
    r"authori[sz]ation|cookie|secret|passw(or)?d|credential"
    r"|(api|access|auth|private|subscription).?key"
    r"|(?<!idempotency)(?<!idempotency.)(?<!continuation.)(?<!page.)token$"
    r"|(^|[^a-z])(auth|jwt)$",
    re.IGNORECASE,
)


def is_secret(header: str) -> bool:
    return bool(_SECRET_HEADER.search(header))


def without_secrets(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: _MASK if is_secret(name) else text for name, text in headers.items()}


# The control topic: compacted, and read whole by every worker.


class Layout(msgspec.Struct, tag="layout", kw_only=True):
    """What a pipeline's markers were written under. Key: ``layout/PIPELINE``."""

    v: int = VERSION
    partitions: int
    identity_fields: list[str]


class Bookmark(msgspec.Struct, tag="bookmark", kw_only=True):
    """How far one partition number has been dealt with. Key: ``offsets/PIPELINE/PARTITION``."""

    v: int = VERSION
    at: datetime
    final: bool
    """Its writer read no further."""
    offsets: dict[str, int]
    """By topic. One that is left out is at zero."""


def bookmark_key(pipeline: str, partition: int) -> str:
    return f"offsets/{pipeline}/{partition}"


class SourceStart(msgspec.Struct, tag="source_start", kw_only=True):
    """Where a pipeline began to read a topic. Key: ``source/PIPELINE/TOPIC``."""

    v: int = VERSION
    offsets: list[int]
    """For each partition that it had then."""


class SourceOffset(msgspec.Struct, tag="source_offset", kw_only=True):
    """A copy of a topic bridge's committed offset. Key: ``source/PIPELINE/TOPIC/PARTITION``."""

    v: int = VERSION
    offset: int


def pause_key(pipeline: str, lane: str = "") -> str:
    return f"pause/{pipeline}/{lane}" if lane else f"pause/{pipeline}"


class Pause(msgspec.Struct, tag="pause", kw_only=True):
    """An operator's order to pause or to resume. Key: `pause_key`."""

    v: int = VERSION
    paused: bool
    by: str
    at: datetime
    reason: str = ""

    def in_words(self) -> str:
        return f"paused by {self.by}: {self.reason}" if self.reason else f"paused by {self.by}"


Verb: TypeAlias = Literal["list", "run", "give_up"]
WaitsFor: TypeAlias = Literal[
    "retry", "dead_letter", "turn", "held_lane", "paused_lane", "busy_lane"
]


class Question(msgspec.Struct, tag="question", kw_only=True):
    """To the owners of a pipeline's partitions, about what waits. Key: ``question/ID``."""

    v: int = VERSION
    pipeline: str
    verb: Verb
    by: str
    reason: str
    key: bytes | None
    lane: str
    id: str
    limit: int
    cause: str = ""
    """Only the retries of this `Cause`."""
    before: float = 0.0
    """Only what has waited since before this time."""


class Waiter(msgspec.Struct):
    """A message with those that wait behind it or, without an id, a lane."""

    waits_for: WaitsFor
    since: datetime
    depth: int = 1
    key: str = ""
    lane: str = ""
    id: str = ""
    cause: str = ""
    next_try: datetime | None = None
    blocks: bool = True
    """False for a retry that its key does not wait for, which a `Cause` counts too."""


class Cause(msgspec.Struct):
    """The retries that block nothing and whose last errors read alike."""

    id: str
    text: str
    count: int
    since: datetime
    next_try: datetime


class Answer(msgspec.Struct, tag="answer", kw_only=True):
    """One partition's, so far. Key: ``answer/ID/PARTITION``."""

    v: int = VERSION
    beat: int = 0
    """Rises with each writing, as a sign of life."""
    final: bool = False
    problem: str = ""
    """Why it stopped early."""
    waiting: list[Waiter] = []
    truncated: bool = False
    retries: int = 0
    """Those that have no parked entry."""
    retries_complete: bool = True
    causes: list[Cause] = []
    blocked_keys: int = 0
    parked: int = 0
    outcomes: dict[str, int] = {}
    probed_lanes: list[str] = []


class ParkedReport(msgspec.Struct, kw_only=True):
    partitions: list[int]
    """Those that it counts. One whose tables are still recovering is left out."""
    messages: int
    """They wait behind another of their key, or for their lane."""
    bytes: int
    blocked_keys: int
    """They wait for a retry or a dead letter."""
    held_lanes: int
    full: bool
    """An input partition waits, at ``max_parked``."""
    held: list[str] = []
    """The first few of the held lanes, so that one which several workers hold counts once."""


class Downtime(msgspec.Struct):
    """A server that one worker finds down for one pipeline."""

    server: str
    role: Literal["kafka", "source", "need", "unknown"]
    reason: str
    since: datetime | None = None
    """By Kafka's clock."""
    exact: bool = False
    """A worker saw it go down, rather than found it down at its start."""


class SourceBacklog(msgspec.Struct):
    """The messages that the source broker has, and Kafka has not."""

    server: str
    messages: int
    exact: bool = True
    """Otherwise a bridge may have more in hand."""


class PipelineReport(msgspec.Struct, kw_only=True):
    partitions: list[int]
    bridge: bool
    """Whether this worker runs the bridge."""
    rate: float
    """Messages a second, whatever their outcome."""
    paused: bool
    busy: bool
    """A round of delivery is in progress. Paused and not busy, the handler is at rest."""
    hold: str | None
    hold_seconds: float
    dependencies: dict[str, str | None]
    """Each one's problem, or None while it is up."""
    parked: ParkedReport | None = None
    """None from a worker that does not say."""
    paused_lanes: dict[str, bool] = {}
    """For the latest that were paused: whether a call of it is still running."""
    down: list[Downtime] | None = None
    """None from a worker that does not say."""
    holds: bool = True
    """An outage of what it needs holds it."""
    source_backlog: SourceBacklog | None = None


class JobReport(msgspec.Struct, kw_only=True):
    """An action on dead letters that was started from the console."""

    id: str
    action: str
    terms: dict[str, str]
    """Its filter, as the console's address has it."""
    by: str
    started: datetime
    dry_run: bool
    rate: float | None
    state: Literal["running", "done", "stopped", "failed"] = "running"
    ended: datetime | None = None
    note: str = ""
    """Why it stopped or failed."""
    matched: int = 0
    seen: int = 0
    done: int = 0
    skipped: dict[str, int] = {}
    reason: str = ""
    force: bool = False


class JobStop(msgspec.Struct, tag="stop", kw_only=True):
    """Asks the worker that runs a job to stop it. Key: ``stop/JOB``."""

    v: int = VERSION
    by: str


class WorkerReport(msgspec.Struct, tag="worker", kw_only=True):
    """A worker's heartbeat. Key: ``worker/ID``."""

    v: int = VERSION
    id: str
    host: str
    address: str
    at: datetime
    """By the worker's own clock."""
    pipelines: dict[str, PipelineReport]
    jobs: list[JobReport] = []
