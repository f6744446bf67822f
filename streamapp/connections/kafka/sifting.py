"""Finds the records of a fetch that may matter to a search, without unpacking any."""

import struct
from collections.abc import Collection

_HEAD = struct.Struct(">8xi4xb4xh")
"""A batch's length, format and attributes."""
_UNCOUNTED = 12
"""The bytes at its start that the length leaves out."""
_FIRST_RECORD = 61
_OPAQUE = 0x27
"""The attributes of a batch that is compressed, or ends a transaction."""


def key_clue(key: bytes) -> bytes:
    """As a record holds a key of under 8 KiB: after twice its length, seven bits to a byte."""
    high, low = divmod(2 * len(key), 128)
    return bytes([low | 128, high] if high else [low]) + key


def fewest(clues: Collection[bytes]) -> set[bytes]:
    """In lower case, and without those that contain another: each costs a pass over the bytes."""
    lower = {clue.lower() for clue in clues}
    return {clue for clue in lower if not any(other in clue for other in lower - {clue})}


class Sifter:
    """For one partition's part of a fetch. The clues are in lower case."""

    def __init__(self, buffer: bytes, clues: Collection[bytes]) -> None:
        self._text = bytes(buffer).lower()
        self._buffer = buffer
        self._hits = dict.fromkeys(clues, -1)
        self._first_hit = -1

    def next_from(self, start: int) -> tuple[int, list[bytes] | None]:
        """Where the next batch that may matter begins, and its records with a clue. None for all.

        The last batch always matters, since reading it moves the position. A whole batch must
        begin at ``start``.
        """
        buffer, size, hit, last = self._buffer, len(self._buffer), self._hit_from(start), start
        while start + _HEAD.size <= size:
            length, magic, attributes = _HEAD.unpack_from(buffer, start)
            if (end := start + _UNCOUNTED + length) > size:
                break
            if attributes & _OPAQUE or magic < 2 or end < start + _FIRST_RECORD:
                return start, None
            if hit < end:
                return start, self._records(start + _FIRST_RECORD, end)
            last, start = start, end
        return last, []

    def _records(self, start: int, stop: int) -> list[bytes]:
        """Each begins with twice the length of its rest, seven bits to a byte."""
        buffer, found, hit = self._buffer, [], self._hit_from(start)
        while hit < stop:
            end, doubled, shift = start + 1, buffer[start] & 127, 7
            while buffer[end - 1] > 127:
                end, doubled, shift = end + 1, doubled | (buffer[end] & 127) << shift, shift + 7
            end += doubled >> 1
            if hit < end:
                found.append(buffer[start:end])
                hit = self._hit_from(end)
            start = end
        return found

    def _hit_from(self, start: int) -> int:
        if self._first_hit < start:
            for clue, hit in self._hits.items():
                if hit < start:
                    found = self._text.find(clue, start)
                    self._hits[clue] = len(self._text) if found < 0 else found
            self._first_hit = min(self._hits.values())
        return self._first_hit
