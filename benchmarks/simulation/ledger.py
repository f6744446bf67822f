"""The checks. They see what was sent, called and written to Kafka, and no state of delivery's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from benchmarks.simulation.loop import Violation
from streamapp.message import Message
from streamapp.pipeline import Ordering
from streamapp.records import (
    DeadLetter,
    LocalRecord,
    Outgoing,
    Resolution,
    read_done,
    read_parked,
    read_progress,
)

_read_news = msgspec.json.Decoder(DeadLetter | Resolution).decode


@dataclass(eq=False)
class Sent:
    """A message, a part of a split body, or a redrive."""

    origin: str
    redrive: int
    body: dict
    partition: int
    repairs: str = ""
    letter: DeadLetter | None = None
    marked: set[str] = field(default_factory=set)
    """Which of done, failed and dead its markers have said."""
    acted_on: bool = False
    """Its dead letter was redriven or discarded."""
    given_up: bool = False
    retry_parked: bool = False

    @property
    def identity(self) -> tuple[int, str]:
        """Repeats are recognised within a partition."""
        return self.partition, self.body["id"]

    def __str__(self) -> str:
        return f"{self.origin}/{self.redrive}"


@dataclass
class Tenure:
    """What one worker has learnt from calls in one assignment. A crash loses it."""

    succeeded: set[tuple[int, str]] = field(default_factory=set)
    tried: set[Sent] = field(default_factory=set)


class Ledger:
    def __init__(self, ordering: Ordering) -> None:
        self.ordering = ordering
        self.sent: dict[tuple[str, int], Sent] = {}
        self.disputed: set[str] = set()
        """Origins whose outcome an evicted worker has written, beside the rightful owner's."""
        self._lines: defaultdict[str, list[Sent]] = defaultdict(list)
        self._succeeded: set[tuple[int, str]] = set()
        self._done: dict[tuple[int, str], Sent] = {}
        self._owed: dict[tuple[int, str], tuple[int, int]] = {}
        self._resolved: set[str] = set()

    def add(self, sent: Sent, replaces: Sent | None = None) -> None:
        """It joins the end of its key's line, unless it takes a dead letter's place."""
        self.sent[sent.origin, sent.redrive] = sent
        if "key" in sent.body:
            line = self._lines[sent.body["key"]]
            line.insert(line.index(replaces) + 1 if replaces in line else len(line), sent)

    def of(self, message: Message) -> Sent:
        return self.sent[message.origin, message.redrive]

    def calling(self, messages: Sequence[Message], tenure: Tenure, *, evicted: bool) -> None:
        together: list[dict] = []
        for message in messages:
            sent = self.of(message)
            if not (evicted or sent.origin in self.disputed):
                self._check_unsettled(sent, message.attempt)
                if self.ordering != "loose" or (sent.redrive, message.attempt) == (0, 1):
                    self._check_turn(sent, tenure, together if self.ordering == "loose" else [])
            tenure.tried.add(sent)
            together.append(sent.body)

    def succeeded(self, message: Message, tenure: Tenure) -> None:
        tenure.succeeded.add(self.of(message).identity)
        self._succeeded.add(self.of(message).identity)

    def wrote_markers(self, partition: int, records: Sequence[Outgoing], *, evicted: bool) -> None:
        for key, value, _ in records:
            if key.startswith(b"@"):
                origin, owed = key[1:].decode(), read_progress(value)
                self._owed[partition, origin] = owed.redrive, owed.attempt
                dead = owed.attempt == 1
                sent, mark = self.sent[origin, owed.redrive - dead], "dead" if dead else "failed"
                if dead and not sent.letter:
                    raise Violation(f"{sent} is marked dead, and has no dead letter")
            elif key.startswith(b"["):
                done = read_done(value)
                sent, mark = self.sent[done.origin, done.redrive], "done"
                self._done[sent.identity] = sent
                if sent.identity not in self._succeeded:
                    raise Violation(f"{sent} is marked done, and no call of it has succeeded")
            else:
                continue
            sent.marked.add(mark)
            if evicted:
                self.disputed.add(sent.origin)

    def wrote_entries(self, records: Sequence[Outgoing]) -> None:
        for entry in filter(None, [read_parked(LocalRecord(*record)) for record in records]):
            self.sent[entry.origin, entry.redrive].retry_parked |= entry.attempt > 1

    def wrote_letters(self, records: Sequence[Outgoing], *, evicted: bool) -> list[Sent]:
        """Returns the messages that have become dead letters for the first time."""
        new = []
        for news in [_read_news(value) for _, value, _ in records]:
            if isinstance(news, Resolution):
                self._resolved.add(news.id)
                continue
            sent = self.sent[news.origin, news.redrive]
            if evicted:
                self.disputed.add(sent.origin)
            if not sent.letter:
                sent.letter = news
                new.append(sent)
        return new

    def check_endings(self) -> None:
        for sent in self.sent.values():
            ended_well = sent.body["kind"] == "filtered" or sent.identity in self._done
            if not (ended_well or sent.letter):
                raise Violation(f"{sent} is lost: it is neither done nor a dead letter")
            if sent.origin in self.disputed:
                continue
            if {"done", "dead"} <= sent.marked:
                raise Violation(f"{sent} ended twice: as done, and as a dead letter")
            if sent.repairs and not (sent.letter or sent.repairs in self._resolved):
                raise Violation(f"{sent} ended well, and its dead letter is not resolved")

    def _check_unsettled(self, sent: Sent, attempt: int) -> None:
        twin = self._done.get(sent.identity)
        if twin and twin.body["key"] == sent.body["key"] and twin.origin not in self.disputed:
            raise Violation(f"{sent} is called again, after {twin} was marked done")
        if (sent.redrive, attempt) < self._owed.get((sent.partition, sent.origin), (0, 0)):
            raise Violation(f"{sent} is called again for attempt {attempt}, which has its marker")

    def _check_turn(self, sent: Sent, tenure: Tenure, together: Sequence[dict]) -> None:
        """It may pass an exact repeat of a message that is ``together`` with it in its call."""
        for earlier in self._lines[sent.body["key"]]:
            if earlier.origin == sent.origin:  # a redrive may always have its old place
                return
            if not (earlier.body in together or self._may_be_passed(earlier, tenure)):
                raise Violation(f"{sent} overtakes {earlier}")

    def _may_be_passed(self, sent: Sent, tenure: Tenure) -> bool:
        if sent.body["kind"] == "filtered" or sent.acted_on:
            return True
        if sent.redrive and sent.origin in self.disputed:
            return True  # the rightful owner had no dead letter whose place it could take
        if sent.identity in self._done or sent.identity in tenure.succeeded:
            return True
        if self.ordering == "loose":
            uncalled = sent.body["kind"] == "poison" or sent.given_up or sent.redrive > 0
            return uncalled or bool(sent.marked) or sent.retry_parked or sent in tenure.tried
        return self.ordering == "retries" and "dead" in sent.marked
