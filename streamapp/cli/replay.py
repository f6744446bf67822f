"""``streamapp replay``."""

import asyncio
import contextlib
import math
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import click

from streamapp.cli.bounds import END_TIME_OR_OFFSETS, TIME_OR_OFFSETS, check_order
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, run
from streamapp.connections.kafka import Kafka
from streamapp.errors import StreamappError
from streamapp.redaction import explain, printable
from streamapp.replay import Bound, Replay, ReplayReport
from streamapp.settings.bounds import in_words
from streamapp.settings.plans import Plan, load_plan
from tables.parked import ParkedTopic
from tables.processed import ProcessedTable

_AGAIN = "The replay is not complete. It is safe to run the same command again"


@click.command()
@click.argument("pipeline")
@click.option("--from", "start", type=TIME_OR_OFFSETS, required=True, help="Where to begin.")
@click.option(
    "--to", "end", type=END_TIME_OR_OFFSETS, help="The last to include. Default: the end."
)
@click.option("--dry-run", is_flag=True, help="Read and count, and change nothing.")
@click.option("--republish", is_flag=True, help="Also send the done messages outward again.")
@click.option(
    "--rate",
    type=click.FloatRange(min=0, min_open=True),
    metavar="N",
    help="Restore at most N messages a second. Default: the pipeline's rate_limit.",
)
@json_option
@config_option
def replay(
    pipeline: str,
    start: Bound,
    end: Bound | None,
    dry_run: bool,
    republish: bool,
    rate: float | None,
    as_json: bool,
) -> None:
    """Put back what the database lacks for the messages of PIPELINE that were done before.

    Nothing is sent outward without --republish. The restore step runs, and workers may go on.
    But a pipeline with replayable=True runs its handler instead, and must be paused first.

    \b
    --from and --to take any of:
      2026-04-02T10:15Z, 2026-04-02T12:15+02:00   a time; UTC if it names no zone
      2h, 90m, 3d                                 that long ago
      start                                       all that Kafka still has
      1500                                        this offset in every partition
      0:1500,1:1620                               PARTITION:OFFSET; --from reads only these
    """
    check_order(start, end)
    if rate is not None and not math.isfinite(rate):
        raise click.BadParameter("it must be a number", param_hint="--rate")
    settings = load_settings()
    plan = load_plan(settings, pipeline)
    job = Replay(plan, start, end, dry_run=dry_run, republish=republish, rate=rate)
    try:
        run(settings, partial(_run, job, plan))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise StreamappError(f"interrupted. {_AGAIN}") from None
    except StreamappError as error:
        if job.stage:
            raise StreamappError(f"{explain(error)}. {_AGAIN}") from None
        raise
    finally:
        if job.stage:
            print_json(job.report) if as_json else _print_counts(job.report, republish)
    if job.report.failed:
        raise StreamappError(
            f"{job.report.failed:,} of the messages failed. Remove the cause and replay again"
        )


async def _run(job: Replay, plan: Plan, kafka: Kafka) -> None:
    if task := asyncio.current_task():  # so that the temporary table goes, as it does on Ctrl-C
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    warnings = job.report.warnings
    try:
        await job.prepare(kafka)
        click.echo(_heading(job.report), err=True)
        _warn(warnings)
        told, progress = len(warnings), asyncio.create_task(_show_progress(job))
        try:
            await job.run(kafka, partial(_temporary_table, plan, kafka))
        finally:
            progress.cancel()
            await asyncio.wait([progress])
            _warn(warnings[told:])
    finally:
        await asyncio.gather(
            *(need.close() for need in plan.pipeline.needs), return_exceptions=True
        )


@contextlib.asynccontextmanager
async def _temporary_table(
    plan: Plan, kafka: Kafka, partition: int, parks: bool
) -> AsyncIterator[ProcessedTable]:
    with tempfile.TemporaryDirectory(prefix="streamapp-replay-") as directory:
        where = plan, partition, kafka, Path(directory)
        parked = ParkedTopic(*where, tombstones=None) if parks else None
        with contextlib.closing(ProcessedTable(*where, lifetime=None, parked=parked)) as table:
            await table.recover()
            yield table


async def _show_progress(job: Replay) -> None:
    """One line that is rewritten on a terminal, and a line every few seconds in a log."""
    report, live = job.report, sys.stderr.isatty()
    total = sum(span.last - span.first + 1 for span in report.spans)
    erase = "\r\x1b[K" if live else ""
    try:
        while True:
            await asyncio.sleep(0.25 if live else 2)
            share = f" ({report.records / total:.0%} of the range)" if total else ""
            line = f"{report.read:,} read{share}, {report.restored:,} restored: {job.stage}"
            click.echo(erase + line, err=True, nl=not live)
    finally:
        click.echo(erase, err=True, nl=False)


def _heading(report: ReplayReport) -> str:
    times = f" from {in_words(report.since)}" if report.since else ""
    times += f" to {in_words(report.until)}" if report.until else ""
    spans = "; ".join(
        f"partition {span.partition}, offsets {span.first}-{span.last}" for span in report.spans
    )
    verb = "Dry run of" if report.dry_run else "Replaying"
    return f"{verb} {report.pipeline}{times}: {spans or 'nothing arrived in this range'}"


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.secho(f"Warning: {printable(warning)}", err=True, fg="yellow")


def _print_counts(report: ReplayReport, republish: bool) -> None:
    for offender in report.offenders:
        click.echo(
            printable(
                f"Cannot {offender.step} {offender.message} ({offender.origin}): {offender.error}"
            )
        )
    earlier = f", {report.from_before:,} of them received before the range and done within it"
    done = (
        [(report.would_check, "done before: would be restored where missing")]
        if report.dry_run
        else [
            (report.restored, "restored (had been missing)"),
            (report.already_present, "already present"),
            *[(report.unknown, "left alone, since no inbox row can tell")] * bool(report.unknown),
        ]
    )
    counts = [
        (report.read, "read" + earlier * bool(report.from_before)),
        *done,
        (report.duplicates, "duplicates"),
        (report.filtered, "filtered"),
        (report.dead_or_waiting, "dead letters or waiting for a retry"),
        *[(report.parked, "parked, and left to the workers")] * bool(report.parked),
        (report.not_yet_handled, "not yet handled, and left to the workers"),
        (report.failed, "failed"),
    ]
    if republish and not report.dry_run:
        counts.append((report.republished, "published again"))
    for count, label in counts:
        click.echo(f"{count:>{len(f'{report.read:,}')},} {label}")
