"""Finding and repairing dead letters, for the command line and the console alike.

A pipeline's dead-letter topic is the record, and the arbiter between people who act at once.
`state` says what its records mean, `index` keeps the result in PostgreSQL, `search` reads that,
and `actions` appends to the topic.
"""

from streamapp.deadletters.model import (
    STATUSES,
    ActionReport,
    BadRequest,
    Comparison,
    Counts,
    Detail,
    Entry,
    Filter,
    Group,
    HistoryEvent,
    NotFound,
    Outcomes,
    Page,
    Piece,
    Point,
    Preview,
    Review,
    Status,
)
from streamapp.deadletters.service import DeadLetters

__all__ = [
    "STATUSES",
    "ActionReport",
    "BadRequest",
    "Comparison",
    "Counts",
    "DeadLetters",
    "Detail",
    "Entry",
    "Filter",
    "Group",
    "HistoryEvent",
    "NotFound",
    "Outcomes",
    "Page",
    "Piece",
    "Point",
    "Preview",
    "Review",
    "Status",
]
