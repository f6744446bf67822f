"""What callers ask with, and get back. Any text here may come from a message: escape it."""

from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias, get_args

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
    about: str = ""
    """Equal to a part of the identity, the order key or the transport id."""
    job: str = ""
    """Those that one action has moved."""
    as_of: str = ""
    """A `DeadLetters.snapshot`. Leaves out what has failed, or been acted on, since."""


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
    about: str = ""
    """Its best name: its message's id, or else its order key, or else its transport id."""
    excerpt: str = ""
    error_type: str = ""
    blocks: bool = False
    """Later messages of its key wait for it."""
    filtered: bool = False
    """Its redrive was passed over, so it is resolved although nothing was done."""
    last: HistoryEvent | None = None
    """The latest action on it, or its resolution."""

    def with_class(self, error: str) -> str:
        """Its error or its cause, led by the class unless that says no more than the kind."""
        silent = self.error_type in ("", "PermanentError") or error.startswith(self.error_type)
        return error if silent else f"{self.error_type}: {error}"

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


class Change(Struct):
    field: str
    before: str
    after: str


class Review(Struct):
    """How the pipeline would read an edit, against how it reads the original."""

    readings: list[Preview]
    warnings: list[str]
    """Sentences on what may not be meant."""
    changes: list[Change] | None = None
    """None if the two cannot be compared, as when either is unreadable."""
    more_changes: int = 0
    empty: list[str] = []
    """If the original cannot be read: the fields in which the pipeline would find nothing."""


class Piece(NamedTuple):
    content: bytes
    differs: bool


class Comparison(Struct):
    """A conflict and what is stored in its place. Both are empty if nothing is stored now."""

    stored: list[Piece] = []
    new: list[Piece] = []
    cut: bool = False
    """Only their beginnings are here."""
    problem: str = ""
    """Why the stored message cannot be looked up."""


class Outcomes(Struct):
    """What has become of one redrive's entries."""

    resolved: int = 0
    filtered: int = 0
    """Passed over by the pipeline. Not counted as resolved."""
    failed_again: int = 0
    on_their_way: int = 0

    @property
    def total(self) -> int:
        return self.resolved + self.filtered + self.failed_again + self.on_their_way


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
    job: str = ""
    """For `Filter.job`. Empty in a dry run."""
    as_of: str = ""
    """In a dry run: for `Filter.as_of`, so that the real run covers no more."""
    outcomes: Outcomes | None = None
    """If the caller has waited for them."""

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
