"""Cuts a message, or a saved log, into its telegrams."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

from agents.telegrams.reading import cyrillic, patterns
from agents.telegrams.reading.boundaries import Boundaries, Piece, may_be_telegram
from agents.telegrams.reading.leads import GAP
from agents.telegrams.reading.telegram import (
    MAX_MESSAGE_BYTES,
    MAX_TELEGRAM_BYTES,
    MAX_TELEGRAMS_IN_MESSAGE,
)
from streamapp import as_utf8

_CHUNK = 64 * 1024

# A line also ends where two telegrams meet within it.
_JOINT = (
    rf"(?:NNNN|[)=])(?= {{0,80}}(?:\xef\xbb\xbf)?ZCZC\b)|\)(?= {{0,80}}{patterns.ATS})"
    rf"|=(?= {{0,80}}{patterns.REPORT_TYPE})|{cyrillic.ENDING}(?= {{0,80}}{cyrillic.START})"
)
_LINE = re.compile(
    (
        rf"(\s*+(?:\xef\xbb\xbf)?+)\x01?+(?:[^\r\n\x01\x03)=N\xd0]++|(?!{_JOINT})[)=N\xd0])*+"
        rf"(?:{_JOINT}|\x03|(?=[\r\n\x01]))"
    ).encode(),
    re.IGNORECASE,
)
_ENDINGS = b"NNNN", cyrillic.ENDING.encode()
_LINE_END = re.compile(rb"\r{0,2}\n|\r")
_UNMARKED = bytes(set(range(256)).difference(b"()\x01\x03"))


def split(body: bytes) -> list[bytes]:
    """The telegrams of a message, as slices of it, and any `GAP`; never an empty list."""
    if (
        len(body) > MAX_MESSAGE_BYTES
        or _is_plainly_one(body)
        or body.startswith(patterns.UTF16_MARKS)
    ):
        return [body]
    found = islice(_pieces([body], is_log=False), MAX_TELEGRAMS_IN_MESSAGE + 1)
    pieces = [piece for _, piece in found]
    # Rubbish makes one dead letter, however many signals it happens to hold.
    if len(pieces) > MAX_TELEGRAMS_IN_MESSAGE or not any(map(may_be_telegram, pieces)):
        return [body]
    if len(pieces) > 1:
        return pieces
    # A single telegram is kept as it came, unless a ruled line or the like was next to it.
    if pieces and 0 not in body:
        before, _, after = body.partition(pieces[0])
        if before.strip() or after.strip().strip(b"N"):
            return pieces
    return [body]


def split_log(stream: BinaryIO) -> Iterator[Piece]:
    """Yield the line number and the bytes of each telegram in a log, as soon as it is whole.

    A telegram of more than a mebibyte, which ``parse`` refuses anyway, is cut short.
    """
    # read1 returns what a pipe has now, where read would wait for a full chunk.
    chunks = iter(partial(as_utf8(stream).read1, _CHUNK), b"")
    return (piece for piece in _pieces(chunks, is_log=True) if piece[1] is not GAP)


def _is_plainly_one(body: bytes) -> bool:
    """Between ZCZC and NNNN is no other signal, and at most one pair of brackets, at the end."""
    upper = body.strip().upper()
    marks = upper.translate(None, _UNMARKED)
    return (
        upper[:4] + upper[-4:] == b"ZCZCNNNN"
        and upper.count(b"ZCZC") == upper.count(b"NNNN") == 1
        and (not marks or (marks == b"()" and upper[:-4].rstrip().endswith(b")")))
    )


def _pieces(chunks: Iterable[bytes], *, is_log: bool) -> Iterator[Piece]:
    boundaries = Boundaries(is_log=is_log)
    for number, line in _lines(chunks):
        yield from boundaries.feed(number, line)
    yield from boundaries.finish()


def _lines(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, with its number and the white space before it."""
    number, rest = 1, b""
    for chunk in chunks:
        buffer, at = rest + chunk, 0
        while line := _LINE.match(buffer, at):
            number += len(_LINE_END.findall(line[1]))
            yield number, line[0]
            at = line.end()
        rest = buffer[at:]
        # A teleprinter sends nothing after NNNN, so a pause there ends the line.
        paused = len(chunk) < _CHUNK and rest.lstrip() in _ENDINGS
        if paused or len(rest) > 2 * MAX_TELEGRAM_BYTES:
            number += len(_LINE_END.findall(rest))
            yield number, rest
            rest = b""
    if rest.strip():
        yield number + len(_LINE_END.findall(rest)), rest
