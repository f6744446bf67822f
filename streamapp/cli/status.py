"""``streamapp status``."""

import asyncio

import click
import msgspec

from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, print_table, run
from streamapp.cluster.lag import PipelineLag, read_lags
from streamapp.connections.kafka import Kafka
from streamapp.deadletters import Counts, DeadLetters
from streamapp.errors import StreamappError
from streamapp.redaction import explain, printable
from streamapp.settings.model import Settings

_INDEX_SECONDS = 8.0
_NAMED_LANES = 10
_COLUMNS = ("Pipeline", "Received", "Lag", "Retries waiting", "Dead letters", "Redriving")
_PARKED_COLUMNS = ("Parked", "Blocked keys", "Held lanes")


@click.command()
@json_option
@config_option
def status(as_json: bool) -> None:
    """Show each pipeline's lag, waiting retries, dead letters and parked messages.

    Only the figures about parked messages need workers.
    """
    settings = load_settings()

    async def look(kafka: Kafka) -> list[tuple[PipelineLag, Counts | None]]:
        found = await read_lags(kafka, list(settings.pipelines))
        counts = await _dead_letters(settings, kafka)
        return [(backlog, counts.get(backlog.pipeline)) for backlog in found]

    found = run(settings, look)
    if as_json:
        return print_json(
            [msgspec.to_builtins(lag) | {"dead_letters": dead} for lag, dead in found]
        )
    parks = any(lag.parks for lag, _ in found)
    print_table(
        (*_COLUMNS, *_PARKED_COLUMNS * parks, "State"),
        [
            (
                lag.pipeline,
                lag.received,
                lag.lag,
                lag.retries_waiting,
                dead.open if dead else "?",
                dead.redriving if dead else "?",
                *_parked(lag) * parks,
                _state(lag),
            )
            for lag, dead in found
        ],
    )
    for lag, _ in found:
        _print_notes(lag)
    if any(dead and dead.open for _, dead in found):
        click.echo("\nSee their causes: streamapp dlq list --groups", err=True)
    return None


def _parked(lag: PipelineLag) -> tuple[int | str, ...]:
    parked = lag.parked
    return (parked.messages, parked.blocked_keys, parked.held_lanes) if parked else ("?",) * 3


def _state(lag: PipelineLag) -> str:
    states = [lag.pause.in_words()] if lag.pause else []
    if lag.parked and lag.parked.full:
        states.append("the input waits at max_parked")
    return "; ".join(states)


def _print_notes(lag: PipelineLag) -> None:
    for lane, pause in list(lag.paused_lanes.items())[:_NAMED_LANES]:
        click.echo(printable(f"Lane {lane} of {lag.pipeline} is {pause.in_words()}"))
    if (more := len(lag.paused_lanes) - _NAMED_LANES) > 0:
        click.echo(f"{more:,} more lanes of {lag.pipeline} are paused: --json names all")
    if lag.parked is None:
        reason = "some partition has no worker that can tell"
        click.echo(f"Parked messages of {lag.pipeline} are not counted: {reason}", err=True)
    elif any(_parked(lag)):
        click.echo(f"See what waits: streamapp waiting list {lag.pipeline}", err=True)


async def _dead_letters(settings: Settings, kafka: Kafka) -> dict[str, Counts]:
    """Empty if the index cannot say: the other figures matter most when PostgreSQL is down."""
    try:
        async with DeadLetters(settings, kafka) as letters, asyncio.timeout(_INDEX_SECONDS):
            await letters.refresh()
            return await letters.counts()
    except TimeoutError:
        reason = "the index is slow or far behind; `streamapp dlq list` waits for it"
    except StreamappError as error:
        reason = explain(error)
    click.echo(f"Dead letters are not counted: {printable(reason)}", err=True)
    return {}
