"""Opens the dead letters for one command, and keeps the operator informed on standard error."""

import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from streamapp.cli.shared import load_settings, run
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import BadRequest, DeadLetters
from streamapp.errors import DependencyDown
from streamapp.redaction import printable

_T = TypeVar("_T")


def with_letters(work: Callable[[DeadLetters], Awaitable[_T]], pipeline: str | None = None) -> _T:
    """The index is caught up first. While Kafka is down it is used as it stands."""
    settings = load_settings()

    async def main(kafka: Kafka) -> _T:
        letters = DeadLetters(settings, kafka)
        try:
            try:
                await catch_up(letters, pipeline)
            except DependencyDown as down:
                if down.dependency != kafka.name:
                    raise
                note(f"The index may be out of date: {down}")
            return await work(letters)
        except BadRequest as wrong:
            raise click.UsageError(printable(str(wrong))) from None
        finally:
            await letters.close()

    return run(settings, main)


async def catch_up(letters: DeadLetters, pipeline: str | None) -> None:
    with Ticker() as ticker:
        unread = await letters.refresh(
            pipeline, progress=lambda left: ticker.show(f"Indexing: {left:,} records to go")
        )
    for name, error in unread.items():
        note(f"The index of {name} may be out of date: {error}")


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def hints(*pairs: tuple[str, str]) -> None:
    """What to do next: a purpose and its command."""
    width = max(len(purpose) for purpose, _ in pairs) + 1
    note("")
    for purpose, command in pairs:
        note(f"{purpose + ':':{width}} {command}")


class Ticker:
    """One line that is redrawn on a terminal, and elsewhere repeated every few seconds."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._every = 0.2 if self._terminal else 2.0
        self._due = time.monotonic() + self._every

    def __enter__(self) -> "Ticker":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._terminal:
            click.echo("\r\x1b[K", err=True, nl=False)

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._every
            click.echo(
                f"\r\x1b[K{text}" if self._terminal else text, err=True, nl=not self._terminal
            )
