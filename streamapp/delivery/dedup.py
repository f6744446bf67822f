"""Deduplication: reads the markers to see which messages need a call, and makes new markers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from streamapp.delivery.decode import Item
from streamapp.delivery.ports import Table
from streamapp.records import VERSION, Progress, encode, progress_key, read_done, read_progress

_Marker = TypeVar("_Marker")


class Work(NamedTuple):
    """The items of a round that need a call."""

    fresh: list[Item]
    """For the handler."""
    done_before: list[Item]
    """For the restore step, each with its ``result``: these records are being read again."""


def deduplicate(items: Sequence[Item], table: Table) -> Work:
    """Give a status to the items that need no call, and return those that do.

    An item with the identity of an earlier one in the batch gets neither. It waits for the next
    round, when the table will show whether the earlier one succeeded.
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
            item.message.duplicate = done.duplicate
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


def markers_for(finished: Sequence[Item]) -> dict[bytes, bytes]:
    """A done marker for each item that is done, and a progress marker for each that failed."""
    markers = {}
    for item in finished:
        envelope = item.envelope
        if item.marker:
            markers[item.done_key] = item.marker
        elif item.status == "retry":
            owed = Progress(VERSION, envelope.redrive, envelope.attempt + 1)
            markers[progress_key(envelope.origin)] = encode(owed)
        elif item.status == "dead":
            owed = Progress(VERSION, envelope.redrive + 1, 1)
            markers[progress_key(envelope.origin)] = encode(owed)
    return markers


def _read(decode: Callable[[bytes], _Marker], marker: bytes) -> _Marker | None:
    """Junk on the changelog counts as no marker, which leaves the effect's own guard to decide."""
    try:
        return decode(marker)
    except ValueError:
        return None
