"""``dlq redrive``, ``discard``, ``reopen`` and ``reindex``."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import BinaryIO

import click
from click.core import ParameterSource
from msgspec.structs import replace

from streamapp.cli.dlq import editing
from streamapp.cli.dlq.display import (
    entries_word,
    print_outcomes,
    print_previews,
    print_review,
    print_warnings,
)
from streamapp.cli.dlq.selecting import command_line, filter_options, is_everything
from streamapp.cli.dlq.session import Ticker, catch_up, hints, note, with_letters
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import login, print_json
from streamapp.deadletters import ActionReport, DeadLetters, Detail, Filter, Outcomes
from streamapp.errors import StreamappError
from streamapp.redaction import printable

_DONE = {"redrive": "Redrove", "discard": "Discarded", "reopen": "Reopened"}


def _action_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        config_option,
        json_option,
        click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing."),
        click.option("--by", default=login, help="Who, for the audit trail. Default: your login."),
        click.option("--reason", "-m", default="", help="Why, for the audit trail."),
        click.option("--all", "everything", is_flag=True, help="Needed when there is no filter."),
    ):
        command = option(command)
    return filter_options(command)


@click.command()
@_action_options
@click.option(
    "--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="At most N a second."
)
@click.option("--force", is_flag=True, help="Store a conflict anyway.")
@click.option("--body-file", type=click.File("rb"), help="Send this in place of one entry's body.")
@click.option("--edit", is_flag=True, help="Change one entry's body in $EDITOR first.")
@click.option(
    "--wait",
    type=click.FloatRange(0, 86400),
    metavar="SECONDS",
    help="Wait this long for the outcomes, and fail unless all are resolved.",
)
def redrive(
    filter: Filter,
    everything: bool,
    reason: str,
    by: str,
    dry_run: bool,
    as_json: bool,
    rate: float | None,
    force: bool,
    body_file: BinaryIO | None,
    edit: bool,
    wait: float | None,
) -> None:
    """Send dead letters back to their pipeline. Safe to interrupt and to run again."""
    if edit and body_file:
        raise click.UsageError("give --edit or --body-file, not both")
    if (edit or body_file) and len(filter.ids) != 1:
        raise click.UsageError("an edited body replaces one entry's: give exactly one id")
    _require_scope(filter, everything)
    ask = edit and sys.stdin.isatty() and not (as_json or dry_run)

    async def work(letters: DeadLetters, progress: Callable[[ActionReport], None]) -> ActionReport:
        body = None
        if len(filter.ids) == 1 and (edit or body_file or dry_run):
            detail = await letters.get(filter.ids[0])
            if body_file:
                body = editing.from_file(body_file, detail)
            elif edit and detail.entry.status != "open":
                raise StreamappError(
                    f"only an open entry can be edited: it is {detail.entry.status}"
                )
            elif edit:
                body = await editing.from_editor(letters, detail, ask=ask)
            if not ask:
                await _preview(letters, detail, body, as_json)
        report = await letters.redrive(
            filter,
            by=by,
            reason=reason,
            body=body,
            force=force,
            rate=rate,
            dry_run=dry_run,
            progress=progress,
        )
        if wait is not None and report.job and report.done:
            report.outcomes = await _outcomes(letters, filter.pipeline, report.job, wait)
        return report

    _act("redrive", filter, work, as_json)


@click.command()
@_action_options
def discard(
    filter: Filter, everything: bool, reason: str, by: str, dry_run: bool, as_json: bool
) -> None:
    """Give dead letters up, with a --reason. `reopen` undoes it."""
    _require_scope(filter, everything)
    if not (reason.strip() or dry_run):
        raise click.UsageError("say why with --reason: it goes into the audit trail")

    async def work(letters: DeadLetters, progress: Callable[[ActionReport], None]) -> ActionReport:
        return await letters.discard(
            filter, by=by, reason=reason, dry_run=dry_run, progress=progress
        )

    _act("discard", filter, work, as_json)


@click.command()
@_action_options
def reopen(
    filter: Filter, everything: bool, reason: str, by: str, dry_run: bool, as_json: bool
) -> None:
    """Reopen discarded dead letters."""
    _require_scope(filter, everything)

    async def work(letters: DeadLetters, progress: Callable[[ActionReport], None]) -> ActionReport:
        return await letters.reopen(
            filter, by=by, reason=reason, dry_run=dry_run, progress=progress
        )

    _act("reopen", filter, work, as_json)


@click.command()
@click.option("--pipeline", "-p", help="Only this pipeline's.")
@config_option
def reindex(pipeline: str | None) -> None:
    """Refill the index from the topics, if its rows were changed by hand."""

    async def work(letters: DeadLetters) -> None:
        await letters.forget(pipeline)
        await catch_up(letters, pipeline)
        for name, counts in (await letters.counts(pipeline)).items():
            click.echo(f"{name}: {counts.open:,} open")

    with_letters(work, pipeline)


async def _preview(letters: DeadLetters, detail: Detail, body: bytes | None, as_json: bool) -> None:
    if body is not None:
        review = await letters.review(detail, body)
        if not as_json:
            print_review(review)
        print_warnings(review)
    elif not as_json:
        print_previews(await letters.preview(detail))
    if not as_json:
        click.echo()


async def _outcomes(letters: DeadLetters, pipeline: str | None, job: str, wait: float) -> Outcomes:
    deadline = time.monotonic() + wait
    with Ticker() as ticker:
        while True:
            await letters.refresh(pipeline)
            outcomes = await letters.outcomes(job)
            if not outcomes.on_their_way or time.monotonic() >= deadline:
                return outcomes
            ticker.show(f"{outcomes.on_their_way:,} still on their way")
            await asyncio.sleep(1)


def _require_scope(filter: Filter, everything: bool) -> None:
    if is_everything(filter) and not everything:
        raise click.UsageError("give an id, a group or a filter; or --all, to mean every one")


def _act(
    verb: str,
    filter: Filter,
    work: Callable[[DeadLetters, Callable[[ActionReport], None]], Awaitable[ActionReport]],
    as_json: bool,
) -> None:
    async def watched(letters: DeadLetters) -> ActionReport:
        latest = ActionReport()

        def progress(report: ActionReport) -> None:
            nonlocal latest
            latest = report
            ticker.show(f"{report.seen:,} of {report.matched:,}")

        try:
            with Ticker() as ticker:
                return await work(letters, progress)
        except (StreamappError, asyncio.CancelledError):
            if latest.matched and not latest.dry_run:
                rest = " Run it again to go on." * (latest.seen < latest.matched)
                note(f"Stopped after {latest.seen:,} of {latest.matched:,}.{rest}")
                hints(("Its entries", command_line("list", Filter(job=latest.job, status=None))))
            raise

    report = with_letters(watched, filter.pipeline)
    print_json(report) if as_json else _print_report(verb, filter, report)
    if report.refused or (report.outcomes and report.outcomes.resolved < report.outcomes.total):
        raise click.exceptions.Exit(1)


def _print_report(verb: str, filter: Filter, report: ActionReport) -> None:
    if not report.matched:
        return click.echo(f"Nothing to {verb}: no dead letter matches.")
    did = f"Would {verb}" if report.dry_run else _DONE[verb]
    click.echo(f"{did} {entries_word(report.done)}.")
    if report.resent:
        did = "Would send" if report.dry_run else "Sent"
        click.echo(f"{did} {report.resent:,} whose {verb} had been decided before.")
    for reason, count in report.skipped.items():
        click.echo(f"Skipped {count:,}: {printable(reason)}.")
    if report.outcomes:
        print_outcomes(report.outcomes)
    if report.done:
        _next_step(verb, filter, report)
    return None


def _next_step(verb: str, filter: Filter, report: ActionReport) -> None:
    moved = Filter(job=report.job, status=None)
    if report.dry_run:
        if not filter.ids:
            pinned = replace(filter, as_of=report.as_of)
            hints(("Do it, to no others", command_line(verb, pinned, *_given_options(verb))))
    elif verb == "redrive" and len(filter.ids) == 1:
        hints(("See what became of it", f"streamapp dlq show {filter.ids[0]}"))
    elif verb == "redrive":
        hints(("See what became of them", command_line("list", moved)))
    elif verb == "discard":
        hints(("Undo", command_line("reopen", moved)))


def _given_options(verb: str) -> list[str]:
    """Those of a dry run that the real run needs too."""
    context = click.get_current_context()
    given = context.params
    words = ["--all"] * given["everything"] + ["--force"] * given.get("force", False)
    if reason := given["reason"] or "WHY" * (verb == "discard"):
        words += ["--reason", reason]
    for name in ("by", "rate", "wait"):
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            words += [f"--{name}", str(given[name])]
    return words
