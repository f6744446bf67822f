"""Finding and repairing dead letters, for the command line and the console alike.

A pipeline's dead-letter topic is the record, and the arbiter between people who act at once.
`fold` says what its records mean, `index` keeps the result in PostgreSQL, `search` reads that,
and `repair` appends to the topic.
"""

from streamapp.deadletters.model import (
    STATUSES,
    BadRequest,
    Counts,
    Detail,
    Entry,
    Event,
    Filter,
    Group,
    NotFound,
    Page,
    Point,
    Reading,
    Report,
    Status,
)
from streamapp.deadletters.office import DeadLetters

__all__ = [
    "STATUSES",
    "BadRequest",
    "Counts",
    "DeadLetters",
    "Detail",
    "Entry",
    "Event",
    "Filter",
    "Group",
    "NotFound",
    "Page",
    "Point",
    "Reading",
    "Report",
    "Status",
]
