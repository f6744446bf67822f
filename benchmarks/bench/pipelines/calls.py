"""A record of the handler's calls that costs the worker under a microsecond for each."""

import asyncio
import struct
import time
from pathlib import Path
from typing import NamedTuple

_FILE = "calls.bin"
_CALL = struct.Struct("qqd")
_FLUSH_AFTER = 0.02
_unwritten = bytearray()


class Call(NamedTuple):
    number: int
    attempt: int
    began: float


def note(number: int, attempt: int) -> None:
    if not _unwritten:
        asyncio.get_running_loop().call_later(_FLUSH_AFTER, _flush)
    _unwritten.extend(_CALL.pack(number, attempt, time.time()))


def _flush() -> None:
    with open(_FILE, "ab") as file:
        file.write(_unwritten)
    _unwritten.clear()


async def read(directory: Path) -> list[Call]:
    """In the order in which they began, from the workers that ran in this directory."""
    await asyncio.sleep(10 * _FLUSH_AFTER)
    noted = (directory / _FILE).read_bytes() if (directory / _FILE).exists() else b""
    return list(map(Call._make, _CALL.iter_unpack(noted[: len(noted) - len(noted) % _CALL.size])))
