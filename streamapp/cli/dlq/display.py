"""Dead letters as text for a terminal. Nothing from a message reaches it unescaped."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import click

from streamapp.cli.shared import print_table
from streamapp.deadletters import (
    Comparison,
    Detail,
    Entry,
    Group,
    HistoryEvent,
    Outcomes,
    Piece,
    Preview,
    Review,
)
from streamapp.deadletters.conflicts import COMPARED
from streamapp.deadletters.details import order_key_of
from streamapp.records import MAX_BODY
from streamapp.redaction import printable

_BODY_SHOWN = 10_000
_ERROR_SHOWN = 160
_BLOCKS = "blocks its key"


def entries_word(count: int) -> str:
    return f"{count:,} dead letter{'s' * (count != 1)}"


def print_entries(entries: Sequence[Entry], *, with_status: bool) -> None:
    columns = ("Id", "Failed (UTC)", "Pipeline", "Status" if with_status else "Kind", "About")
    rows = [
        (
            entry.id,
            _time(entry.at),
            entry.pipeline,
            entry.status if with_status else entry.kind,
            _cut(entry.about, 40),
            _cut(entry.with_class(entry.error), _ERROR_SHOWN),
            entry.excerpt,
            _cut(_event(entry.last), _ERROR_SHOWN) if entry.last else _BLOCKS * entry.blocks,
        )
        for entry in entries
    ]
    _print_rows((*columns, "Error", "Body", "Since then"), rows, below=3)


def print_groups(groups: Sequence[Group]) -> None:
    rows = [
        (
            group.id,
            group.count,
            group.pipeline,
            group.kind,
            _time(group.first),
            _time(group.last),
            group.example.with_class(group.cause),
        )
        for group in groups
    ]
    columns = ("Group", "Count", "Pipeline", "Kind", "First (UTC)", "Last (UTC)", "Cause")
    _print_rows(columns, rows)


def print_detail(detail: Detail, edited: bytes | None, behind: str) -> None:
    entry, letter = detail.entry, detail.letter
    sequence = f"#{letter.nats_sequence}" if letter.nats_sequence else ""
    source = (letter.subject, letter.stream, letter.consumer, sequence)
    fields = {
        "Id": entry.id,
        "Status": entry.status + ", but filtered: nothing was done" * entry.filtered,
        "Blocking": behind,
        "Pipeline": entry.pipeline,
        "Kind": f"{entry.kind} ({letter.error_type})",
        "Error": entry.with_class(letter.error),
        "Group": entry.group,
        "Identity": ", ".join(letter.identity),
        "Message id": "" if letter.identity else letter.message_id,
        "Order key": order_key_of(letter),
        "Source": " ".join(filter(None, source)),
        "Transport id": letter.transport_msg_id,
        "Received": _time(datetime.fromtimestamp(letter.first_received, UTC)) + " UTC",
        "Redrive of": letter.repairs,
    }
    for name, value in fields.items():
        if value:
            click.echo(f"{name:13}{printable(value)}")
    _section("Where it was raised", letter.traceback.splitlines())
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


def print_review(review: Review) -> None:
    print_previews(review.readings)
    changes = [
        f"{change.field}: {change.before or '(empty)'} -> {change.after or '(empty)'}"
        for change in review.changes or ()
    ]
    more = [f"… and {review.more_changes:,} more"] * bool(review.more_changes)
    _section("What the edit changes", [*changes, *more])
    _section("It is read with nothing in", filter(None, [", ".join(review.empty)]))


def print_warnings(review: Review) -> None:
    for warning in review.warnings:
        click.secho(f"Warning: {printable(warning)}", fg="yellow", err=True)


def print_comparison(comparison: Comparison) -> None:
    if comparison.problem:
        _section("Stored", [f"It cannot be looked up: {comparison.problem}"])
    elif not comparison.stored:
        _section("Stored", ["Nothing has its identity now."])
    else:
        cut = f", the first {COMPARED:,} bytes" * comparison.cut
        _section(f"Stored{cut}", _underlined(comparison.stored))
        _section(f"This one{cut}", _underlined(comparison.new))


def print_outcomes(outcomes: Outcomes) -> None:
    filtered = f"{outcomes.filtered:,} filtered with nothing done, " * bool(outcomes.filtered)
    click.echo(
        f"Of this job's {outcomes.total:,}: {outcomes.resolved:,} resolved, {filtered}"
        f"{outcomes.failed_again:,} failed again, {outcomes.on_their_way:,} still on their way."
    )


def body_lines(body: bytes) -> list[str]:
    """Control characters and bytes that are not UTF-8 appear as escapes."""
    return [printable(line) for line in body.decode(errors="backslashreplace").split("\n")]


def _print_rows(columns: Sequence[str], rows: Sequence[Sequence[object]], below: int = 1) -> None:
    """On a terminal the last columns go below the others, so that no id is ever folded."""
    if not sys.stdout.isatty():
        return print_table(columns, rows)
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(columns, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, row[:-below], widths)).rstrip()

    click.secho(line(columns), bold=True)
    for row in cells:
        click.echo("\n    ".join([line(row), *filter(None, row[-below:])]))
    return None


def _underlined(pieces: Sequence[Piece]) -> Iterator[str]:
    """Each line, and below it a caret for each character that differs."""
    lines = [["", ""]]
    for content, differs in pieces:
        for number, text in enumerate(body_lines(content)):
            if number:
                lines.append(["", ""])
            lines[-1][0] += text
            lines[-1][1] += ("^" if differs else " ") * len(text)
    for text, carets in lines:
        yield text
        if "^" in carets:
            yield carets.rstrip()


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
