"""The command line of ``scripts/bench``."""

import asyncio
import contextlib
import json
import logging
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import uvloop

from benchmarks.bench import chart, page, report, results
from benchmarks.bench.lab import HOME, ROOT, Lab
from benchmarks.bench.measures import (
    engine,
    footprint,
    isolation,
    jetstream,
    kafka,
    latency,
    parking,
    rabbitmq,
    recovery,
    release,
    scaling,
    searching,
    transaction,
)
from benchmarks.bench.targets import judge
from benchmarks.bench.verify import Failed
from streamapp import DependencyDown, SetupError
from streamapp.stack import Stack

MEASURES = {
    "jetstream": jetstream.against_peers,
    "kafka": kafka.against_quix,
    "latency": latency.end_to_end,
    "trickle": latency.in_a_trickle,
    "release": release.cpu_for_a_telegram,
    "lateness": latency.lateness,
    "recovery": recovery.against_faust,
    "scaling": scaling.four_workers,
    "table": jetstream.with_a_large_table,
    "memory": footprint.under_a_backlog,
    "engine": engine.against_the_release,
    "strict": engine.strict_against_loose,
    "transaction": transaction.against_peers,
    "hangs": isolation.hanging_calls,
    "lanes": isolation.failing_lanes,
    "million": isolation.a_million_lanes,
    "freed": parking.a_freed_key,
    "blocked": parking.many_blocked_keys,
    "trace": searching.among_a_million,
    # Last, so that RabbitMQ takes no CPU from the others.
    "rabbitmq": rabbitmq.against_faststream,
    "idle": footprint.idle,
}
_NEED_RABBITMQ = ("rabbitmq", "idle")


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    chosen = set(MEASURES if text is None else text.lower().replace(",", " ").split())
    if not chosen or chosen - MEASURES.keys():
        raise click.BadParameter(f"choose from {', '.join(MEASURES)}")
    return [name for name in MEASURES if name in chosen]


@click.command()
@click.option("--only", metavar="NAME,...", callback=_names, help=f"Of {', '.join(MEASURES)}.")
@click.option(
    "--runs", type=click.IntRange(1), help="Rounds, of one run of each contestant.  [default: 3]"
)
@click.option("--quick", is_flag=True, help="One run at a tenth of the sizes, to see it work.")
@click.option("--check", is_flag=True, help="Exit with status 1 if a target is missed.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--saved", is_flag=True, help="Run nothing, and report the saved results.")
@click.option(
    "--page", "publish", is_flag=True, help="Put all results into docs/reference/performance.md."
)
@click.option(
    "--results",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where results are saved.  [default: .streamapp/bench/results.json, or quick.json]",
)
@click.option(
    "--stack",
    type=click.Path(file_okay=False, path_type=Path),
    help="Use the local servers in this directory, and leave them running.",
)
def main(
    only: list[str],
    runs: int | None,
    quick: bool,
    check: bool,
    as_json: bool,
    saved: bool,
    publish: bool,
    file: Path | None,
    stack: Path | None,
) -> None:
    """Run the worker beside its peers on real servers, and judge the figures."""
    file = file or HOME / ("quick.json" if quick else "results.json")
    results.load(file)  # a bad file is better found before the runs than after
    if not saved:
        try:
            with _lab(stack, runs or (1 if quick else 3), quick) as lab:
                _measure(lab, only, file)
        except SetupError as error:
            raise click.ClickException(str(error)) from None

    kept = results.load(file)
    if publish:
        shown = page.update(ROOT / "docs/reference/performance.md", kept)
        (ROOT / "docs/images/performance.svg").write_text(chart.draw(shown), "utf-8")
    measures = {name: kept.get(name, {"error": "it has not been run"}) for name in only}
    verdicts = judge(measures)
    if as_json:
        fields = "measure", "what", "against", "bound", "limit", "unit"
        targets = [
            {name: getattr(it.target, name) for name in fields}
            | {"value": it.value, "rounds": it.rounds, "met": it.met}
            for it in verdicts
        ]
        click.echo(json.dumps({"targets": targets, "measures": measures}, indent=1))
    else:
        click.echo(report.markdown(report.sections(measures)), nl=False)
    failed = any("error" in measure for measure in measures.values())
    sys.exit(int(failed or (check and not all(verdict.met for verdict in verdicts))))


@contextlib.contextmanager
def _lab(directory: Path | None, runs: int, quick: bool) -> Iterator[Lab]:
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="streamapp-bench-") as scratch:
        Path(scratch).chmod(0o755)  # PostgreSQL may run as another user
        stack = Stack(directory or Path(scratch, "stack"))
        try:
            stack.up(["kafka", "postgres", "nats"])
            yield Lab(stack, Path(scratch), runs, quick)
        finally:
            if directory is None:
                stack.discard()


def _measure(lab: Lab, names: Sequence[str], file: Path) -> None:
    for name in names:
        click.echo(name, err=True)
        started, measure = time.monotonic(), results.conditions(quick=lab.quick)
        if name in _NEED_RABBITMQ:
            lab.stack.up(["rabbitmq"])
        try:
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                measure["runs"] = runner.run(MEASURES[name](lab))
        except (Failed, DependencyDown) as failure:
            measure["error"] = str(failure)
            click.echo(f"  failed: {failure}", err=True)
        results.save(file, name, measure)
        click.echo(f"  took {time.monotonic() - started:.0f} s", err=True)


if __name__ == "__main__":
    main(prog_name="scripts/bench")
