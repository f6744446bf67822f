"""What callers ask with, and get back. Any text here may come from a message: escape it."""

from datetime import datetime
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from streamapp.errors import StreamappError
from streamapp.records import MAX_BODY, DeadLetter

Status: TypeAlias = Literal["open", "redriving", "resolved", "failed_again", "discarded"]
STATUSES: tuple[Status, ...] = get_args(Status)
SETTLED: tuple[Status, ...] = ("resolved", "failed_again", "discarded")


class BadRequest(StreamappError):
    """The request makes no sense as it stands, and nothing was done."""


class NotFound(StreamappError):
    """No dead letter has that id."""


class Filter(Struct, frozen=True, kw_only=True):
    """Every part that is set must match."""

    ids: tuple[str, ...] = ()
    """With ids, ``status`` is not looked at."""
    groups: tuple[str, ...] = ()
    pipeline: str | None = None
    kind: str | None = None
    status: Status | None = "open"
    since: datetime | None = None
    until: datetime | None = None
    text: str = ""
    """Sought, in any case, in the error, the ids, the subject and the start of the body."""


class Entry(Struct):
    """A dead letter as a list shows it."""

    id: str
    pipeline: str
    status: Status
    kind: str
    group: str
    at: datetime
    message_id: str
    """The first part of its identity, or else its transport id."""
    error: str
    size: int
    """Of the body, in bytes."""

    @property
    def too_large(self) -> bool:
        """It can be exported, discarded or edited down, but not redriven as it is."""
        return self.size > MAX_BODY


class Page(Struct):
    entries: list[Entry]
    next: str | None
    """Pass it as ``after`` for the next page. None on the last."""


class Group(Struct):
    """The entries of one pipeline that share a cause."""

    id: str
    pipeline: str
    kind: str
    cause: str
    """The error, with ids and numbers taken out."""
    count: int
    first: datetime
    last: datetime
    example: Entry


class HistoryEvent(Struct, omit_defaults=True):
    at: datetime
    what: Literal["failed", "redriven", "discarded", "restored", "resolved", "failed_again"]
    by: str = ""
    note: str = ""
    """An action's reason, a failure's error, or a resolution's outcome and result."""
    force: bool = False
    edited: bool = False
    link: str = ""
    """For ``failed_again``: the new entry's id."""


class Detail(Struct):
    entry: Entry
    letter: DeadLetter
    """As on the topic. ``letter.repairs`` links back to the entry that this one came from."""
    history: list[HistoryEvent]
    """Oldest first."""


class Preview(Struct):
    """How the pipeline would read one message of a body. No handler has run."""

    verdict: Literal["accepted", "filtered", "unreadable"]
    identity: list[str]
    error: str
    value: str
    """What the pipeline's decoder made of it, as JSON. Empty without a decoder."""


class ActionReport(Struct):
    """How far an action has come. In a dry run, how far it would come."""

    matched: int = 0
    done: int = 0
    resent: int = 0
    """Redrives or discards decided earlier that were only sent now."""
    skipped: dict[str, int] = {}
    """By reason, such as "already discarded"."""
    refused: int = 0
    """Of the skipped, those for which the request is not met by what had happened already."""
    dry_run: bool = False

    @property
    def seen(self) -> int:
        return self.done + self.resent + sum(self.skipped.values())

    def skip(self, reason: str, count: int = 1, *, refused: bool = False) -> None:
        if count:
            self.refused += count * refused
            self.skipped[reason] = self.skipped.get(reason, 0) + count


class Counts(Struct):
    open: int
    redriving: int


class Point(Struct):
    at: datetime
    open: int
