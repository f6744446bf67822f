"""Dead letters as text for a terminal. Nothing from a message reaches it unescaped."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from streamapp.cli.shared import print_table
from streamapp.deadletters import Detail, Entry, Group, HistoryEvent, Preview
from streamapp.records import MAX_BODY
from streamapp.redaction import printable

_BODY_SHOWN = 10_000
_ERROR_SHOWN = 160


def entries_word(count: int) -> str:
    return f"{count:,} dead letter{'s' * (count != 1)}"


def print_entries(entries: Sequence[Entry], *, with_status: bool) -> None:
    columns = ("Id", "Failed (UTC)", "Pipeline", "Status" if with_status else "Kind", "Message")
    rows = [
        (
            entry.id,
            _time(entry.at),
            entry.pipeline,
            entry.status if with_status else entry.kind,
            _cut(entry.message_id, 40),
            _cut(entry.error, _ERROR_SHOWN),
        )
        for entry in entries
    ]
    _print_rows((*columns, "Error"), rows)


def print_groups(groups: Sequence[Group]) -> None:
    rows = [
        (
            group.id,
            group.count,
            group.pipeline,
            group.kind,
            _time(group.first),
            _time(group.last),
            group.cause,
        )
        for group in groups
    ]
    columns = ("Group", "Count", "Pipeline", "Kind", "First (UTC)", "Last (UTC)", "Cause")
    _print_rows(columns, rows)


def print_detail(detail: Detail, edited: bytes | None) -> None:
    entry, letter = detail.entry, detail.letter
    sequence = f"#{letter.nats_sequence}" if letter.nats_sequence else ""
    source = (letter.subject, letter.stream, letter.consumer, sequence)
    fields = {
        "Id": entry.id,
        "Status": entry.status,
        "Pipeline": entry.pipeline,
        "Kind": f"{entry.kind} ({letter.error_type})",
        "Error": letter.error,
        "Group": entry.group,
        "Identity": ", ".join(letter.identity),
        "Source": " ".join(filter(None, source)),
        "Transport id": letter.transport_msg_id,
        "Received": _time(datetime.fromtimestamp(letter.first_received, UTC)) + " UTC",
        "Redrive of": letter.repairs,
    }
    for name, value in fields.items():
        if value:
            click.echo(f"{name:13}{printable(value)}")
    _section("Headers", (f"{name}: {value}" for name, value in letter.headers.items()))
    _section(
        "Attempts",
        (f"{_time(failure.at)}  {failure.attempt}: {failure.error}" for failure in letter.attempts),
    )
    _section("History", map(_event, detail.history))
    _section(f"Body, {entry.size:,} bytes", _lines(letter.exact_body(), entry.size))
    if edited is not None:
        _section(f"Edited body, {len(edited):,} bytes", _lines(edited, len(edited)))
    if entry.too_large:
        click.echo(
            f"\nA body over {MAX_BODY:,} bytes can only be exported, edited down or discarded."
        )


def print_previews(readings: Sequence[Preview]) -> None:
    lines = []
    for preview in readings:
        about = preview.error or ", ".join(preview.identity)
        lines += [
            f"{preview.verdict}: {about}" if about else preview.verdict,
            *preview.value.splitlines(),
        ]
    _section("The pipeline now reads it as", lines)


def body_lines(body: bytes) -> list[str]:
    """Control characters and bytes that are not UTF-8 appear as escapes."""
    return [printable(line) for line in body.decode(errors="backslashreplace").split("\n")]


def _print_rows(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """On a terminal the last column goes below the others, so that no id is ever folded."""
    if not sys.stdout.isatty():
        return print_table(columns, rows)
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(columns, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, row[:-1], widths)).rstrip()

    click.secho(line(columns), bold=True)
    for row in cells:
        click.echo(f"{line(row)}\n    {row[-1]}")
    return None


def _lines(start: bytes, size: int) -> list[str]:
    shown = start[:_BODY_SHOWN]
    return [*body_lines(shown), *([f"… and {size - len(shown):,} more"] * (size > len(shown)))]


def _section(title: str, lines: Iterable[str]) -> None:
    if lines := list(lines):
        click.secho(f"\n{title}", bold=True)
        click.echo("\n".join(f"  {printable(line)}" for line in lines))


def _event(event: HistoryEvent) -> str:
    words = [
        event.what.replace("_", " "),
        event.link and f"as {event.link}",
        event.by and f"by {event.by}",
        "with an edited body" if event.edited else "",
        "with --force" if event.force else "",
    ]
    note = f": {event.note}" if event.note and event.what != "failed" else ""
    return f"{_time(event.at)}  {' '.join(filter(None, words))}{note}"


def _time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
