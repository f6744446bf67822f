"""Sets aside what is already settled, by the table and within the batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from streamapp.delivery.ports import Table
from streamapp.delivery.reading import Item
from streamapp.records import progress_key, read_done, read_progress

_Marker = TypeVar("_Marker")


class Work(NamedTuple):
    fresh: list[Item]
    """For the handler."""
    done_before: list[Item]
    """For the restore step, each with its ``result``: these records are being read again."""


def triage(items: Sequence[Item], table: Table) -> Work:
    """Give a status to the items that need no call, and return those that do.

    An item with the identity of an earlier one gets neither. It waits for the next round, when
    the table will show what became of its twin.
    """
    work = Work([], [])
    taken: set[bytes] = set()
    origins = [progress_key(item.envelope.origin) for item in items]
    done_markers = table.get([item.done_key for item in items])
    for item, origin, done_marker, progress_marker in zip(
        items, origins, done_markers, table.get(origins), strict=True
    ):
        envelope = item.envelope
        if item.status or origin in taken or item.done_key in taken:
            continue
        done = _read(read_done, done_marker) if done_marker else None
        progress = _read(read_progress, progress_marker) if progress_marker else None
        if done and done.origin == envelope.origin:
            if envelope.redrive < done.redrive:
                item.status = "replayed"  # a later redrive did the work, perhaps with another body
                continue
            item.message.result, item.redundant = done.result, envelope.redrive > done.redrive
            work.done_before.append(item)
        elif progress and (envelope.redrive, envelope.attempt) < (
            progress.redrive,
            progress.attempt,
        ):
            item.status = "replayed"  # it waits for a retry, or is a dead letter already
        elif item.error:
            item.status = "dead"
        elif done:
            # Written again, so that the marker outlives this record too.
            item.status, item.marker, item.message.result = "duplicate", done_marker, done.result
            continue
        else:
            work.fresh.append(item)
        if item.status != "replayed":
            taken.add(origin)
            taken.add(item.done_key or origin)
    return work


def _read(decode: Callable[[bytes], _Marker], marker: bytes) -> _Marker | None:
    """Junk on the changelog counts as no marker, which leaves the effect's own guard to decide."""
    try:
        return decode(marker)
    except ValueError:
        return None
