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


@click.command()
@json_option
@config_option
def status(as_json: bool) -> None:
    """Show each pipeline's lag, waiting retries and dead letters. Needs no worker."""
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
    print_table(
        ("Pipeline", "Received", "Lag", "Retries waiting", "Dead letters", "Redriving", "State"),
        [
            (
                lag.pipeline,
                lag.received,
                lag.lag,
                lag.retries_waiting,
                dead.open if dead else "?",
                dead.redriving if dead else "?",
                f"paused by {lag.pause.by}" if lag.pause else "",
            )
            for lag, dead in found
        ],
    )
    if any(dead and dead.open for _, dead in found):
        click.echo("\nSee their causes: streamapp dlq list --groups", err=True)
    return None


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
