"""``streamapp trace``."""

import asyncio
import sys
import time
from datetime import datetime

import click

from streamapp import trace as tracing
from streamapp.cli.bounds import END_TIME, TIME, check_order
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, run
from streamapp.connections.kafka import Kafka
from streamapp.errors import StreamappError
from streamapp.redaction import printable
from streamapp.settings.bounds import START, in_words
from streamapp.settings.plans import load_plan, load_plans

_STATES = {
    "done": ("done", "green"),
    "duplicate": ("a duplicate", "green"),
    "filtered": ("filtered", "green"),
    "queued": ("waiting for a worker, or in its handler", "yellow"),
    "waiting": ("waiting for a retry", "yellow"),
    "parked": ("parked", "yellow"),
    "redriven": ("redriven", "yellow"),
    "dead": ("an open dead letter", "red"),
    "discarded": ("discarded", "red"),
    "unknown": ("no recorded outcome", "yellow"),
}


@click.command()
@click.argument("id")
@click.option("--pipeline", "-p", help="Look in this pipeline only.")
@click.option("--from", "since", type=TIME, help="Default: 24 hours before --to.")
@click.option("--to", "until", type=END_TIME, help="Default: now.")
@json_option
@config_option
def trace(
    id: str, pipeline: str | None, since: datetime | None, until: datetime | None, as_json: bool
) -> None:
    """Tell what has become of a message, or of all messages with one order key.

    ID is any part of a message's identity, its order key, transport id or origin, or the id of
    its dead letter, row or ticket. A time is written as 2026-04-02T10:15Z (UTC if it names no
    zone), as an age such as 2h or 7d, or as start.
    """
    check_order(since, until)
    settings = load_settings()
    plans = [load_plan(settings, pipeline)] if pipeline else load_plans(settings)

    meter = _Meter()

    async def work(kafka: Kafka) -> tracing.Trace:
        try:
            return await tracing.trace(
                kafka, plans, id, since=since, until=until, progress=meter.show
            )
        finally:
            meter.clear()
            needs = [need for plan in plans for need in plan.pipeline.needs]
            await asyncio.gather(*(need.close() for need in needs), return_exceptions=True)

    found = run(settings, work)
    searched = (
        f"{', '.join(found.pipelines)} from {in_words(found.since)} to {in_words(found.until)}"
    )
    if as_json:
        print_json(found)
    for caveat in found.caveats:
        click.echo(printable(f"Note: {caveat}."), err=True)
    if not found.stories:
        further = "Look further back with --from 7d or --from start"
        hint = (
            further if found.since > START else "Kafka keeps messages for the pipeline's retention"
        )
        raise StreamappError(f"found no message {found.id[:100]!r} in {searched}. {hint}")
    if not as_json:
        for story in found.stories:
            _print(story)
        more = (
            f" Only the latest {len(found.stories)} are shown: end the range earlier."
            * found.truncated
        )
        click.echo(f"Searched {searched}.{more}")


class _Meter:
    """Shows a long search's progress: in one line on a terminal, and otherwise now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._interval = 0.2 if self._terminal else 2.0
        self._due = time.monotonic() + 2.0

    def show(self, progress: tracing.ScanProgress) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            self.clear()
            click.echo(progress.in_words(), nl=not self._terminal, err=True)

    def clear(self) -> None:
        if self._terminal:
            click.echo("\r\x1b[K", nl=False, err=True)


def _print(story: tracing.Timeline) -> None:
    words, colour = _STATES[story.state]
    name = printable(f"{story.pipeline} {' '.join(story.identity) or story.origin}")
    click.echo(f"{click.style(name, bold=True)}: {click.style(words, fg=colour)}")
    facts = {
        "origin": story.origin,
        "order key": story.key,
        "transport id": story.transport_id,
        "body": story.body[:120] + "..." * (len(story.body) > 120),
    }
    lines = [f"{label:12}  {text}" for label, text in facts.items() if text]
    lines += [
        f"{in_words(event.at)}  {event.kind.replace('_', ' '):11}  {event.text}"
        for event in story.events
    ]
    if story.obstacle:
        lines.append(f"{'waits':12}  {story.obstacle}")
    if story.effect_missing:
        lines.append(f"{'result':12}  missing: the pipeline finds no row or ticket for it now")
    elif story.effect_error:
        lines.append(f"{'result':12}  unknown: {story.effect_error}")
    elif story.effect:
        lines.append(f"{'result':12}  {story.effect}")
    for line in lines:
        click.echo(f"  {printable(line).rstrip()}")
    click.echo()
