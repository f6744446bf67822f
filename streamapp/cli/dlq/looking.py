"""``dlq list``, ``show`` and ``export``."""

import sys
from typing import BinaryIO

import click
from msgspec.structs import replace

from streamapp.cli.dlq import display
from streamapp.cli.dlq.selecting import command_line, filter_options
from streamapp.cli.dlq.session import hints, note, with_letters
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import print_json
from streamapp.deadletters import DeadLetters, Detail, Filter
from streamapp.deadletters.causes import GROUP_ID
from streamapp.errors import StreamappError
from streamapp.redaction import printable_json
from streamapp.waiting import behind


@click.command("list")
@filter_options
@click.option("--groups", "-g", "grouped", is_flag=True, help="One line for each cause.")
@click.option("--limit", "-n", type=click.IntRange(1, 10_000), default=20, help="Default: 20.")
@click.option("--after", metavar="PLACE", help="Go on from where an earlier list ended.")
@json_option
@config_option
def list_(filter: Filter, grouped: bool, limit: int, after: str | None, as_json: bool) -> None:
    """List open dead letters, newest first, or their causes, largest first."""
    if grouped and after:
        raise click.UsageError("--after is for entries; for more groups, raise --limit")

    async def entries(letters: DeadLetters) -> None:
        page = await letters.page(filter, after=after, limit=limit)
        if as_json:
            return print_json(page)
        if not page.entries:
            return await _nothing(letters, filter)
        display.print_entries(page.entries, with_status=bool(filter.ids) or not filter.status)
        if filter.job and page.entries[0].status not in ("open", "discarded"):
            display.print_outcomes(await letters.outcomes(filter.job))
        steps = [("Look at one", f"streamapp dlq show {page.entries[0].id}")]
        if page.next:
            note(f"Shown: {len(page.entries):,} of {await letters.count(filter):,}.")
            steps += [
                ("Sort by cause", command_line("list", filter, "--groups")),
                ("Next page", command_line("list", filter, f"-n{limit}", "--after", page.next)),
            ]
        return hints(*steps)

    async def groups(letters: DeadLetters) -> None:
        found = await letters.groups(filter, limit=limit + 1)
        if as_json:
            return print_json(found[:limit])
        if not found:
            return await _nothing(letters, filter)
        display.print_groups(found[:limit])
        if len(found) > limit:
            note("There are more causes: raise --limit.")
        largest = replace(filter, groups=(found[0].id,))
        steps = [("Look at one", f"streamapp dlq show {found[0].example.id}")]
        if filter.status == "open" and not filter.ids:
            steps += [
                ("Store them anyway", command_line("redrive", largest, "--force"))
                if found[0].kind == "conflict"
                else ("Once it is fixed", command_line("redrive", largest)),
                ("Or give them up", command_line("discard", largest, "--reason", "WHY")),
            ]
        return hints(*steps)

    with_letters(groups if grouped else entries, filter.pipeline)


@click.command()
@click.argument("name", metavar="ID|GROUP")
@click.option("--body", "only_body", is_flag=True, help="Print the exact body and nothing else.")
@json_option
@config_option
def show(name: str, only_body: bool, as_json: bool) -> None:
    """Show one dead letter, or a group's newest: its error, body, attempts and history."""
    if only_body and as_json:
        raise click.UsageError("give --body or --json, not both")

    async def work(letters: DeadLetters) -> None:
        detail = await letters.get(await _resolve(letters, name.strip()))
        if as_json:
            print_json(detail)
        elif not only_body:
            await _describe(letters, detail)
        elif sys.stdout.isatty():
            click.echo("\n".join(display.body_lines(await letters.body(detail))))
        else:
            click.echo(await letters.body(detail), nl=False)

    with_letters(work)


@click.command()
@filter_options
@click.option("--output", "-o", type=click.File("wb"), default="-", help="Default: the screen.")
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON in any case.")
@config_option
def export(filter: Filter, output: BinaryIO) -> None:
    """Write dead letters as JSON Lines, with their whole bodies and histories."""

    async def work(letters: DeadLetters) -> int:
        count = 0
        async for line in letters.export(filter):
            _write(output, printable_json(line.decode()).encode())
            count += 1
        _write(output, b"", flush=True)
        return count

    note(f"Exported {display.entries_word(with_letters(work, filter.pipeline))}.")


def _write(output: BinaryIO, data: bytes, *, flush: bool = False) -> None:
    try:
        output.write(data)
        if flush:
            output.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamappError(f"the export is incomplete: {error.strerror}") from None


async def _resolve(letters: DeadLetters, name: str) -> str:
    if GROUP_ID.fullmatch(name):
        for filter in (Filter(groups=(name,)), Filter(groups=(name,), status=None)):
            for entry in (await letters.page(filter, limit=1)).entries:
                return entry.id
    return name


async def _describe(letters: DeadLetters, detail: Detail) -> None:
    entry, edited = detail.entry, None
    try:
        edited = await letters.edited_body(detail)
    except StreamappError as error:
        note(f"The edited body cannot be shown: {error}")
    blocked = await behind(letters.kafka, detail.letter) if entry.blocks else ""
    display.print_detail(detail, edited, blocked)
    if comparison := await letters.compare(detail):
        display.print_comparison(comparison)
    redrive = f"streamapp dlq redrive {entry.id}"
    if entry.status == "open":
        hints(
            *([("Store it anyway", f"{redrive} --force")] if entry.kind == "conflict" else []),
            *([] if entry.too_large else [("Send it back", redrive)]),
            ("Edit it first", f"{redrive} --edit"),
            ("Give it up", f"streamapp dlq discard {entry.id} --reason WHY"),
        )
    elif entry.status == "discarded":
        hints(("Undo", f"streamapp dlq reopen {entry.id}"))
    elif links := [event.link for event in detail.history if event.link]:
        hints(*(("Its new entry", f"streamapp dlq show {link}") for link in links))


async def _nothing(letters: DeadLetters, filter: Filter) -> None:
    click.echo("No open dead letters." if filter == Filter() else "No dead letter matches.")
    if filter.kind and (kinds := await letters.kinds(filter.pipeline)):
        note(f"The kinds are: {', '.join(kinds)}.")
    if filter.about:
        note("--about takes a whole value, in its own case. --text finds part of one.")
    if filter.status == "open" and not filter.ids:
        hints(("Include the settled", command_line("list", replace(filter, status=None))))
