"""``streamapp parse``: reads telegrams as the pipeline does, without settings or servers."""

import os
import re
import sys
import time
from typing import BinaryIO

import click

from agents.telegrams import publishing
from agents.telegrams.identity import identify
from agents.telegrams.reading import Unreadable, split_log
from agents.telegrams.rows import Reading, Row
from streamapp import Message

# What a terminal would act on: controls, line separators and changes of direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--json", is_flag=True, expose_value=False, help="The output is JSON in any case.")
def parse(files: tuple[str, ...]) -> None:
    """Print each telegram's JSON, one a line.

    FILE holds one telegram or a saved log of many, and - is standard input. An unusable telegram
    is named on standard error, and makes the exit status 1.
    """
    try:
        faults = sum(map(_parse_file, files))
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    if faults:
        sys.exit(1)


def _parse_file(path: str) -> int:
    name = "standard input" if path == "-" else click.format_filename(path)
    try:
        with click.open_file(path, "rb") as file:
            return _print_telegrams(file, name)  # type: ignore[arg-type]
    except BrokenPipeError:
        raise
    except OSError as error:
        _complain(f"cannot parse {name}: {error.strerror}")
        return 1


def _print_telegrams(file: BinaryIO, name: str) -> int:
    """Returns the number of faults."""
    faults, line = 0, None
    for line, piece in split_log(file):
        try:
            click.echo(_printable(_document(piece, f"{name}:{line}").decode()).encode())
        except Unreadable as error:
            telegram = f"telegram {error.message_id[:40]}: " if error.message_id else ""
            _complain(f"{name}, line {line}: {telegram}{error}")
            faults += 1
    if line is None:
        _complain(f"{name} is empty: expected a telegram")
        return 1
    return faults


def _document(piece: bytes, origin: str) -> bytes:
    message = Message("telegrams", piece, origin, time.time())
    reading = message.value = Reading.of(message)
    message.identity = identify(reading.telegram, reading.received_at)
    return publishing.document(Row.of(message))


def _complain(text: str) -> None:
    click.echo(_printable(text), err=True)


def _printable(text: str) -> str:
    """The escapes are JSON's own, so a document means what it did."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
