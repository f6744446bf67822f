"""Reads people's files as text, whichever Unicode encoding their editor or shell saved them in."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

_HEAD = 8
_CHUNK = 64 * 1024
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
_TO_NEXT_ITEM = re.compile(r"\s*,?\s*")


def encoding_of(head: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, going by a file's first bytes."""
    start = head[:64].lstrip(b"\0\r\n")[:4]  # a serial line's idle NULs are no sign of UTF-16
    return json.detect_encoding(head if 0 in start else start)


def as_utf8(file: BinaryIO) -> io.BufferedReader:
    """A text file's content as UTF-8 with no byte-order mark, read as it arrives.

    Bytes that are not valid in a UTF-8 file pass unchanged, for the reader to judge.
    """
    return io.BufferedReader(_Stream(_transcode(file)), _CHUNK)


def read_text(path: Path, limit: int = -1, errors: str = "strict") -> str:
    """At most ``limit`` characters, with plain line ends. Raises `OSError` or `UnicodeError`."""
    with open(os.path.expanduser(path), "rb") as file:
        return io.TextIOWrapper(as_utf8(file), "utf-8", errors).read(limit)


def json_values(text: str) -> Iterator[tuple[list[str], int]]:
    """The text of each JSON value, or of a list's items, and where it ends. It may span lines.

    Raises `ValueError` or `RecursionError` on reaching one that is malformed.
    """
    end = 0
    while (start := _skip(_SPACE, text, end)) < len(text):
        value, end = _DECODER.raw_decode(text, start)
        is_list = isinstance(value, list)
        yield (list(_items(text, start, len(value))) if is_list else [text[start:end]]), end


def _items(text: str, bracket: int, count: int) -> Iterator[str]:
    end = bracket + 1
    for _ in range(count):
        start = _skip(_TO_NEXT_ITEM, text, end)
        _, end = _DECODER.raw_decode(text, start)
        yield text[start:end]


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


def _transcode(file: BinaryIO) -> Iterator[bytes]:
    # read1 returns what a pipe has now, where read would wait for a full chunk.
    chunks = iter(partial(getattr(file, "read1", file.read), _CHUNK), b"")
    head = b""
    while len(head) < _HEAD and (chunk := next(chunks, b"")):
        head += chunk
    encoding = encoding_of(head)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    for text in codecs.iterdecode(chain([head], chunks), encoding, errors):
        yield text.encode(errors="surrogateescape")


class _Stream(io.RawIOBase):
    """An iterator of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._rest or next(self._chunks, b"")
        taken, self._rest = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
