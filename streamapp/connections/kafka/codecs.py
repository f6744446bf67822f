"""Decompresses a record batch piece by piece: one megabyte on disk can hold gigabytes."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 2**17
_XERIAL = b"\x82SNAPPY\0"
_LZ4_FRAME = b"\x04\x22\x4d\x18\x60\x70\x73"
"""The start of a frame with independent blocks of the largest size, and no checksums."""


class Decompressor(io.RawIOBase):
    """The plain bytes of a batch's records, given Kafka's number for their codec."""

    def __init__(self, codec: int, data: memoryview) -> None:
        pieces = _CODECS[codec]
        self._pieces = pieces(data)
        self._window = _zstd_window(data) if pieces is _zstd else 0
        self._piece = io.BytesIO()
        self._piece_size = 0
        self._position = 0

    @property
    def memory(self) -> int:
        """The bytes that it holds between reads."""
        return min(self._window, self._position) + self._piece_size

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        while not (count := self._piece.readinto(buffer)):
            if (piece := next(self._pieces, None)) is None:
                break
            self._piece, self._piece_size = io.BytesIO(piece), len(piece)
        self._position += count
        return count


def _plain(data: memoryview) -> Iterator[bytes]:
    yield bytes(data)


def _gzip(data: memoryview) -> Iterator[bytes]:
    return iter(partial(gzip.GzipFile(fileobj=io.BytesIO(data)).read, _PIECE), b"")


def _zstd(data: memoryview) -> Iterator[bytes]:
    return iter(partial(zstd.ZstdFile(io.BytesIO(data)).read, _PIECE), b"")


def _zstd_window(data: memoryview) -> int:
    """How far back the frame may refer (RFC 8878, 3.1.1.1). A single segment: to its start."""
    return sys.maxsize if data[4] & 0x20 else 1 << (10 + (data[5] >> 3))


def _snappy(data: memoryview) -> Iterator[bytes]:
    """Java's producer writes blocks. Others write one, which can grow only about twentyfold."""
    if data[: len(_XERIAL)] != _XERIAL:
        yield bytes(cramjam.snappy.decompress_raw(data))
        return
    blocks = io.BytesIO(data[16:])
    while size := int.from_bytes(blocks.read(4)):
        yield bytes(cramjam.snappy.decompress_raw(blocks.read(size)))


def _lz4(data: memoryview) -> Iterator[bytes]:
    """Kafka accepts only independent blocks, so each can be read as a frame of its own."""
    flags = data[4]
    has_size, has_checksums = flags & 0x08, flags & 0x10
    blocks = io.BytesIO(data[15 if has_size else 7 :])
    while size := int.from_bytes(head := blocks.read(4), "little") & 0x7FFF_FFFF:
        yield bytes(cramjam.lz4.decompress(_LZ4_FRAME + head + blocks.read(size) + bytes(4)))
        blocks.read(4 if has_checksums else 0)


_CODECS: list[Callable[[memoryview], Iterator[bytes]]] = [_plain, _gzip, _snappy, _lz4, _zstd]
