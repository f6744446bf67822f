"""What commands that talk to servers have in common: settings, a loop, and safe output."""

import getpass
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import click
import msgspec
import uvloop
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamapp import logs
from streamapp.connections.kafka import Kafka
from streamapp.records import as_text
from streamapp.redaction import printable, printable_json
from streamapp.settings.load import load
from streamapp.settings.model import LogSettings, Settings

_T = TypeVar("_T")


def quiet_logs() -> None:
    logs.set_up(LogSettings(level="warning"))
    logging.getLogger("streamapp.delivery").setLevel(logging.ERROR)


def load_settings() -> Settings:
    quiet_logs()
    return load()


def login() -> str:
    """Who is acting, for an audit trail."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def actor() -> str:
    return as_text(f"{login()}@{socket.gethostname()}")


def run(settings: Settings, work: Callable[[Kafka], Awaitable[_T]]) -> _T:
    async def main() -> _T:
        kafka = Kafka(settings.kafka)
        try:
            return await work(kafka)
        finally:
            await kafka.close()

    return uvloop.run(main())


def print_json(value: object) -> None:
    click.echo(printable_json(msgspec.json.encode(value).decode()).encode())


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are text, never markup or escapes. A column of numbers is aligned right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, column in enumerate(columns):
        numeric = bool(rows) and all(isinstance(row[index], int) for row in rows)
        table.add_column(column, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console()
    console.print(table, width=None) if console.is_terminal else _print_unwrapped(table)


def _print_unwrapped(table: Table) -> None:
    console = Console(width=100_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text(f"{value:,}" if isinstance(value, int) else printable(str(value)))
