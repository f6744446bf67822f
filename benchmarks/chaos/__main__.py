"""The command behind ``scripts/chaos``."""

import asyncio
import gc
import json
import logging
import shutil
import signal
import sys
from pathlib import Path

import click
from rich.console import Console

from benchmarks.chaos import picture, report
from benchmarks.chaos.checker import check
from benchmarks.chaos.run import Options, log, run
from streamapp.errors import SetupError
from tests.support.rt import Unavailable


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=click.IntRange(0), default=1, help="Decides faults and traffic.")
@click.option("--minutes", type=click.FloatRange(0.25, 60), default=3.0, help="Of traffic.")
@click.option("--rate", type=click.FloatRange(10, 20_000), default=2500, help="Telegrams a second.")
@click.option(
    "--profile",
    type=click.Choice(["single", "cluster"]),
    default="single",
    help="One Kafka broker, or three with replication 3.",
)
@click.option(
    "--desk",
    type=click.Choice(["rt", "builtin"]),
    default="rt",
    help="Request Tracker, or the built-in desk.",
)
@click.option("--pace", type=click.FloatRange(1, 120), default=15, help="Faults a minute, at most.")
@click.option(
    "--upgrade", is_flag=True, help="Begin with the last release, and roll forward and back."
)
@click.option("--untimed", is_flag=True, help="Report recovery times, but hold them to no limit.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".streamapp/chaos",
    help="Where the result, the picture and the logs go.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--sum", "summing", is_flag=True, help="Run nothing: add up the results in --out.")
def main(untimed: bool, out: Path, as_json: bool, summing: bool, **options) -> None:
    """Drive three workers through seeded faults, and check that the promise held."""
    results = _saved(out) if summing else [_run(Options(**options), out, timed=not untimed)]
    if as_json:
        click.echo(json.dumps(results if summing else results[0]))
    else:
        Console(width=100).print(report.tables(results))
    sys.exit(any(result["anomalies"] for result in results))


def _run(options: Options, out: Path, *, timed: bool) -> report.Result:
    name = f"{options.profile}-{options.seed}{'-upgrade' * options.upgrade}"
    logs = out / f"{name}-logs"
    shutil.rmtree(logs, ignore_errors=True)
    try:
        logs.mkdir(parents=True)
    except OSError as error:
        raise click.ClickException(f"cannot write to {out}: {error.strerror}") from None
    # The run's own clients complain of every fault.
    logging.getLogger().addHandler(logging.NullHandler())
    log.setLevel(logging.INFO)
    for handler in (logging.StreamHandler(), logging.FileHandler(logs / "run.log")):
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        log.addHandler(handler)
    # Servers must not outlive the run, so SIGTERM takes the same way out as Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(100_000)  # reading the results makes millions of objects, and no cycles
    try:
        history, seen = asyncio.run(run(options, logs))
    except Unavailable as error:
        raise click.ClickException(f"{error} Or use --desk builtin.") from None
    except SetupError as error:
        raise click.ClickException(str(error)) from None
    result = report.result(options, history, seen, check(history, seen, timed=timed))
    (out / f"{name}.json").write_text(json.dumps(result))
    (out / f"{name}.svg").write_text(picture.draw(result))
    log.info("Saved %s and its picture", out / f"{name}.json")
    return result


def _saved(out: Path) -> list[report.Result]:
    results = []
    for path in sorted(out.glob("*.json")):
        try:
            results.append(json.loads(path.read_bytes()))
            if results[-1]["v"] != report.FORMAT or "anomalies" not in results[-1]:
                raise ValueError
        except (OSError, ValueError, KeyError, TypeError):
            raise click.ClickException(f"{path} is not a run's result: move it away") from None
    if not results:
        raise click.ClickException(f"{out} holds no results: name the runs' folder with --out")
    return results


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
