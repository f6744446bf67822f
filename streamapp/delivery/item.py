"""A message on its way through delivery."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from streamapp import clock, records
from streamapp.delivery.crashes import UNWATCHED, Watch
from streamapp.inbox import InboxRow
from streamapp.message import Message, Status
from streamapp.pipeline import Pipeline
from streamapp.records import Done, Envelope, Failure, Progress
from streamapp.redaction import explain

OVERHEAD = 1000
"""Roughly the bytes that a message takes in memory beyond its body and headers."""
STRIKES = 3
"""After this many outages a message is suspected of causing them: it runs alone, and can fail."""


class Item(msgspec.Struct, eq=False):
    """A message, with what the engine knows about it."""

    message: Message
    envelope: Envelope
    key: bytes | None
    """The record's key: items that share one are handled in order."""
    topic: str = ""
    offset: int = 0
    weight: int = OVERHEAD
    part: int = 0
    """Its number among the messages of a body that was split."""
    partition: int = 0
    key_fault: BaseException | None = None
    """What ``order_key`` raised. That is poison, unless the message is filtered."""

    # From decoding
    done_key: bytes = b""
    """The table key of its done marker. Empty if it is filtered or cannot be read."""
    former_key: bytes = b""
    """The key that the first release gave that marker, where it differs."""
    plain_key: bytes = b""
    """If its fingerprint is its origin: the marker's key from before the pipeline had one."""
    home: bytes = b""
    """The record key that its repeats have, where it differs because the identity is an object."""
    reason: str = ""
    """Why it is filtered, if the pipeline says."""

    # From deduplication
    done: Done | None = None
    """Its own done marker."""
    restoring: bool = False
    """It is done and is being read again, so it goes to the restore step."""
    redundant: bool = False
    """It is a redrive of a message that turns out to be done, and so ends as a duplicate."""
    repeats: "Item | None" = None
    """An unfinished item with which it shares a marker. It is looked up once that has finished."""
    late: bool = False
    """It was such a repeat. Outcomes are reported with these last."""
    claimed: bytes | str = b""
    """The marker by which later items find that they repeat it, until it has finished."""
    owed: Progress | None = None
    """The later delivery that has superseded it."""

    # While it waits and runs
    queue: bytes = b""
    """Items with the same value run one after another."""
    turn: int = 0
    """Of the items that are free to run, the lowest goes first."""
    watch: Watch = UNWATCHED
    strikes: int = 0
    """Outages that it has met, and may have caused."""
    successes_seen: int = -1
    """How many calls had succeeded when it met the last."""
    in_line: bool = False
    """It may have an entry among the parked messages."""
    place: str = ""
    """Its entry's place, if that is the first of its key."""

    # Its outcome
    status: Status | Literal["skipped", "moved"] | None = None
    """None while it is unfinished. The last two are for records that need no outcome here."""
    error: Exception | None = None
    row: InboxRow | None = None
    """Its inbox row, once that is known to be committed. Only its sends can still fail."""
    marker: bytes | None = None
    """The done marker to write for it."""
    wait: float = 0.0
    """How long from now its retry, or its lane's next probe, is due."""
    held_by: str = ""
    """Why its lane is held, if it was parked for that reason."""
    unchanged: bool = False
    """It was parked already."""
    blocks: bool = False
    """It is a dead letter that its key waits for."""

    @property
    def id(self) -> str:
        """Of its entry among the parked messages, and of the dead letter that it may become."""
        envelope = self.envelope
        return records.dead_letter_id(self.message.pipeline, envelope.origin, envelope.redrive)

    @property
    def position(self) -> int:
        """Sorts as the messages of its topic do."""
        return self.offset << 16 | self.part

    @property
    def short_key(self) -> bytes | None:
        return self.key and records.short_key(self.key)

    @property
    def error_text(self) -> str:
        assert self.error
        return explain(self.error)[: records.MAX_ERROR]

    def history(self) -> list[Failure]:
        """Its failures, this one included: the first and the latest, so that the size is capped."""
        now = datetime.fromtimestamp(clock.now(), UTC)
        kind = type(self.error).__name__[:100]
        failure = Failure(self.envelope.attempt, now, self.error_text, kind)
        history = [*self.envelope.history, failure]
        del history[1 : max(len(history) - records.MAX_HISTORY + 1, 1)]
        return history

    def label(self, pipeline: Pipeline) -> str:
        """How logs name it."""
        return f"{pipeline.noun} {(self.message.identity or (self.message.origin,))[0][:100]}"
