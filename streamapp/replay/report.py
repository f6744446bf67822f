"""What a replay has found so far. It is whole at every moment, so an interrupted one has it too."""

from datetime import datetime

import msgspec

MAX_NAMED = 100


class OffsetRange(msgspec.Struct):
    """Offsets of one input partition, both included."""

    partition: int
    first: int
    last: int


class Offender(msgspec.Struct):
    message: str
    origin: str
    step: str
    error: str


class ReplayReport(msgspec.Struct, kw_only=True):
    """Each message read is in exactly one of the counts from ``restored`` to ``failed``."""

    pipeline: str
    dry_run: bool
    since: datetime | None = None
    until: datetime | None = None
    spans: list[OffsetRange] = []
    complete: bool = False
    records: int = 0
    """Records of the range that have been dealt with. One can hold several messages."""
    read: int = 0
    restored: int = 0
    already_present: int = 0
    would_check: int = 0
    """In a dry run: done messages, which the restore step would be given."""
    unknown: int = 0
    """Done, but with no inbox row to go by: it was pruned, or the pipeline had no transaction."""
    duplicates: int = 0
    filtered: int = 0
    dead_or_waiting: int = 0
    not_yet_handled: int = 0
    failed: int = 0
    from_before: int = 0
    """Of those read: received before the range, and done within it."""
    republished: int = 0
    offenders: list[Offender] = []
    """The first `MAX_NAMED` that failed."""
    warnings: list[str] = []
