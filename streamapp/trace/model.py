"""What a trace answers. All of it is ready for JSON, and its text may be a message's own."""

from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

State: TypeAlias = Literal[
    "done",
    "duplicate",
    "filtered",
    "queued",
    "waiting",
    "parked",
    "dead",
    "discarded",
    "redriven",
    "unknown",
]


class Event(msgspec.Struct):
    at: datetime
    kind: str
    """received, failed, waiting, parked, done, duplicate, filtered, unknown; dead_letter, and an
    operator's redriven, discarded or restored."""
    text: str
    dead_letter: str = ""
    """The id of the entry that it concerns."""


class Timeline(msgspec.Struct, kw_only=True):
    """One arrival of a message. A duplicate is another arrival, with a story of its own."""

    pipeline: str
    origin: str
    identity: list[str]
    key: str
    """Its order key."""
    transport_id: str
    subject: str
    received: datetime
    body: str
    """Its beginning."""
    state: State
    events: list[Event]
    obstacle: str | None = None
    """What keeps the workers from it now, such as a pause or a hold."""
    effect: str | None = None
    """The row or ticket as it is now, in the pipeline's words."""
    effect_error: str | None = None
    """Why the pipeline could not say."""
    effect_missing: bool = False
    """It is done, and the pipeline finds no row or ticket for it now."""


class Trace(msgspec.Struct, kw_only=True):
    id: str
    pipelines: list[str]
    since: datetime
    until: datetime
    stories: list[Timeline]
    """Oldest first."""
    truncated: bool
    """There are more, and these are the latest."""
    caveats: list[str]
    """What the search may have missed, and why."""


class ScanProgress(msgspec.Struct):
    """How far one of a trace's steps has come, in records."""

    pipeline: str
    step: str
    done: int
    total: int

    def in_words(self) -> str:
        return f"{self.step} in {self.pipeline}: {self.done:,} of {self.total:,} records"
