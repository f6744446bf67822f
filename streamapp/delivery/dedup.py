"""Deduplication: reads the markers to see which messages need a call, and makes new markers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from streamapp.delivery.item import Item
from streamapp.delivery.ports import Markers
from streamapp.records import (
    VERSION,
    Filtering,
    Progress,
    encode,
    filtered_key,
    freed_key,
    progress_key,
    read_done,
    read_progress,
)

_Marker = TypeVar("_Marker")


def deduplicate(items: Sequence[Item], table: Markers, *, strict: bool = False) -> None:
    """Give a status to the items that the markers settle, and mark those that are done before."""
    items = [item for item in items if not item.status]
    for item in items:
        if item.former_key and table.get([item.former_key])[0]:
            item.done_key, item.home = item.former_key, b""
        elif item.plain_key and (plain := _read(read_done, table.get([item.plain_key])[0])):
            item.done_key = (
                item.plain_key if plain.origin == item.envelope.origin else item.done_key
            )
    dones = table.get([item.done_key for item in items])
    progresses = table.get([progress_key(item.envelope.origin) for item in items])
    for item, done, progress in zip(items, dones, progresses, strict=True):
        if done or progress:
            _apply(item, done, progress)
    if strict:
        # A person can act on a dead letter before its marker is written, if a crash came between.
        keys = [freed_key(item.envelope.origin, item.envelope.redrive) for item in items]
        for item, freed in zip(items, table.get(keys), strict=True):
            if freed and not item.restoring:
                item.status, item.owed = "replayed", None


def _apply(item: Item, done_marker: bytes | None, progress_marker: bytes | None) -> None:
    envelope, message = item.envelope, item.message
    done, owed = _read(read_done, done_marker), _read(read_progress, progress_marker)
    if done and done.origin == envelope.origin:
        if envelope.redrive < done.redrive:
            item.status = "replayed"  # a later redrive did the work, perhaps with another body
        else:
            item.restoring, item.redundant = True, envelope.redrive > done.redrive
            item.done, message.result, message.duplicate = done, done.result, done.duplicate
    elif owed and (envelope.redrive, envelope.attempt) < (owed.redrive, owed.attempt):
        item.status, item.owed = "replayed", owed  # it waits for a retry, or is a dead letter
    elif done and not item.error:
        # Written again, so that the marker outlives this record too.
        item.status, item.marker, message.result = "duplicate", done_marker, done.result


class Deduplicator:
    """Deduplicates one partition's items against the table, and against each other."""

    def __init__(self, table: Markers, *, strict: bool) -> None:
        self._table = table
        self._strict = strict
        self._unwritten: dict[bytes, bytes] = {}
        """The markers of items that have finished, until the table has them."""
        self._unfinished: dict[bytes | str, Item] = {}
        """The latest item for each identity and origin."""

    def sort_out(self, items: Sequence[Item]) -> None:
        """A repeat of an unfinished item is left to be looked up later."""
        unfinished = self._unfinished
        for item in items:
            if not item.status:
                origin = item.envelope.origin
                item.repeats = unfinished.get(item.done_key) or unfinished.get(origin)
                unfinished[origin] = unfinished[item.done_key or origin] = item
                item.claimed = item.done_key or origin
        self.look_up([item for item in items if not item.repeats])

    def look_up(self, items: Sequence[Item]) -> None:
        deduplicate(items, self, strict=self._strict)

    def finish(self, items: Sequence[Item]) -> None:
        unfinished = self._unfinished
        for item in items:
            # Both names may have gone to a later repeat.
            if (later := unfinished.pop(item.envelope.origin, item)) is not item:
                unfinished[item.envelope.origin] = later
            if (later := unfinished.pop(item.claimed, item)) is not item:
                unfinished[item.claimed] = later
            item.claimed = b""
            if item.marker:
                self._unwritten[item.done_key] = item.marker
            elif marker := _other_marker(item):
                self._unwritten[marker[0]] = marker[1]

    def written(self, markers: dict[bytes, bytes]) -> None:
        unwritten = self._unwritten
        for key, value in markers.items():
            if (later := unwritten.pop(key, value)) != value:
                unwritten[key] = later

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        stored = self._table.get(keys)
        return list(map(self._unwritten.get, keys, stored)) if self._unwritten else stored


def markers_for(items: Sequence[Item]) -> dict[bytes, bytes]:
    """A done marker for each item that is done, and what there is to note about the others."""
    others = [_other_marker(item) for item in items if not item.marker]
    return dict(filter(None, others)) | {
        item.done_key: item.marker for item in items if item.marker
    }


def _other_marker(item: Item) -> tuple[bytes, bytes] | None:
    """How far an item that has failed has come, or why it was filtered."""
    envelope = item.envelope
    if item.status == "retry":
        owed = Progress(VERSION, envelope.redrive, envelope.attempt + 1)
    elif item.status == "dead":
        applied = item.row and (item.row.redrive, item.row.at)
        owed = Progress(VERSION, envelope.redrive + 1, 1, applied or None)
    elif item.reason:
        return filtered_key(envelope.origin), encode(Filtering(VERSION, item.reason))
    else:
        return None
    return progress_key(envelope.origin), encode(owed)


def _read(decode: Callable[[bytes], _Marker], marker: bytes | None) -> _Marker | None:
    """Junk on the changelog counts as no marker, which leaves the effect's own guard to decide."""
    try:
        return decode(marker) if marker else None
    except ValueError:
        return None
