"""Reads the records of a record batch in bounded memory, whatever its producer put there."""

import io
import logging
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aiokafka.record.default_records import DefaultRecordBatch

from streamapp.connections.kafka.codecs import Decompressor
from streamapp.records import CUT_HEADER, MAX_READ

log = logging.getLogger(__name__)

HEADER_COST = 120
"""What Python spends on a record's header, beyond its name and value."""

_SMALL = 2**20
"""A batch of up to this many plain bytes is unpacked at once, by aiokafka's faster code."""
_HEAD = struct.Struct(">qiibIhiqqqhii")
_CODEC, _BROKER_TIME = 0x07, 0x08


class _Head(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: int


class _Record(NamedTuple):
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    checksum: None = None


class RecordBatch:
    """Stands in for aiokafka's, which decompresses all at once and stops at a bad header name."""

    def __init__(self, raw: memoryview, only: Sequence[bytes] | None = None) -> None:
        """With ``only``, which are some of its records as they are encoded, it yields no others."""
        self._raw = raw
        self._only = only
        self._batch = DefaultRecordBatch(raw)
        self._source: Decompressor | None = None

    @property
    def memory(self) -> int:
        """The decompressed bytes that it may hold between records."""
        return self._source.memory + min(self._source.tell(), _SMALL) if self._source else 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        """aiokafka reads a transaction's marker like this."""
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        if self._only is not None:
            head = _Head(*_HEAD.unpack_from(self._raw))._replace(records=len(self._only))
            yield from RecordBatch(memoryview(b"".join([_HEAD.pack(*head), *self._only])))
            return
        try:
            if whole := self._whole():
                yield from whole
                return
        except UnicodeDecodeError:
            pass  # from the start again: the fetcher skips the offsets that it has had
        head, stream = self._open()
        for _ in range(head.records):
            yield _read_record(head, stream)

    def _whole(self) -> Any:
        """As an uncompressed batch, unless that would be large."""
        if not self._batch.compression_type:
            return self._batch
        head, stream = self._open()
        if len(plain := stream.read(_SMALL + 1)) > _SMALL:
            return None
        head = head._replace(attributes=head.attributes & ~_CODEC)
        return DefaultRecordBatch(_HEAD.pack(*head) + plain)

    def _open(self) -> tuple[_Head, io.BufferedReader]:
        head = _Head(*_HEAD.unpack_from(self._raw))
        self._source = Decompressor(head.attributes & _CODEC, self._raw[_HEAD.size :])
        return head, io.BufferedReader(self._source)


def _read_record(head: _Head, stream: io.BufferedReader) -> _Record:
    """Beyond `MAX_READ` for the value, and a megabyte each for key and headers, it is cut."""
    length = _varint(stream)
    end = stream.tell() + length
    stream.read(1)  # attributes, of which there are none
    timestamp = head.first_timestamp + _varint(stream)
    offset = head.base_offset + _varint(stream)
    cut = False

    def field(limit: int) -> bytes | None:
        nonlocal cut
        if (size := _varint(stream)) <= limit:
            return None if size < 0 else stream.read(size)
        cut, start = True, stream.read(limit)
        _skip(stream, size - limit)
        return start

    key, value = field(_SMALL), field(MAX_READ)
    headers: list[tuple[str, bytes | None]] = []
    count, room = _varint(stream), _SMALL
    while len(headers) < count and room > 0:
        name, content = field(room) or b"", field(room)
        headers.append((name.decode(errors="backslashreplace"), content))
        room -= len(name) + len(content or b"") + HEADER_COST
    if cut or len(headers) < count:
        _skip(stream, end - stream.tell())
        headers.insert(0, (CUT_HEADER, b"%d" % length))
        log.error(
            "Only the start of a record of %d bytes, at offset %d, can be read. "
            "Kafka has all of it until it expires: copy it from there",
            length,
            offset,
        )
    if head.attributes & _BROKER_TIME:
        return _Record(offset, head.max_timestamp, 1, key, value, headers)
    return _Record(offset, timestamp, 0, key, value, headers)


def _varint(stream: io.BufferedReader) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
    number |= byte << shift
    return (number >> 1) ^ -(number & 1)


def _skip(stream: io.BufferedReader, count: int) -> None:
    while count > 0 and (skipped := stream.read(min(count, _SMALL))):
        count -= len(skipped)
