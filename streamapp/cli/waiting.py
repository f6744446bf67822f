"""``streamapp waiting``."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from streamapp import clock
from streamapp.cli.options import config_option, json_option, lane_option
from streamapp.cli.shared import actor, load_settings, print_json, print_table, run
from streamapp.errors import StreamappError
from streamapp.records import Verb, as_text
from streamapp.redaction import printable
from streamapp.settings.bounds import span
from streamapp.settings.model import Settings
from streamapp.waiting import Effects, Listing, ask, effects_of, listing_of, new_question, wording
from streamapp.waiting.asking import Replies
from streamapp.waiting.exchange import HEARTBEAT, MOST_ROWS


def _as_key(context: click.Context, option: click.Parameter, text: str | None) -> bytes | None:
    if text == "":
        raise click.BadParameter("it is empty")
    return None if text is None else os.fsencode(text)


_key_option = click.option("--key", metavar="KEY", callback=_as_key, help="Only this order key.")
_cause_option = click.option(
    "--cause", default="", metavar="ID", help="Only the retries of this cause."
)


@click.group()
@config_option
def waiting() -> None:
    """List, try now or give up what waits for a retry, a dead letter or a lane. Needs workers."""


@waiting.command("list")
@click.argument("pipeline", required=False)
@_key_option
@lane_option
@_cause_option
@click.option(
    "--limit",
    type=click.IntRange(1, MOST_ROWS),
    default=50,
    metavar="N",
    help=f"Rows for each pipeline, up to {MOST_ROWS}. Default: 50.",
)
@json_option
@config_option
def list_(
    pipeline: str | None, key: bytes | None, lane: str, cause: str, limit: int, as_json: bool
) -> None:
    """Show retries, blocked keys and lanes that wait, the deepest first.

    With --key, show that key's messages in their order.
    """
    if key and lane:
        raise click.UsageError("give --key or --lane, not both")
    settings = load_settings()
    questions = [
        new_question("list", name, by=actor(), key=key, lane=lane, cause=cause, limit=limit)
        for name in _pipelines(settings, pipeline)
    ]
    listings = list(map(listing_of, run(settings, lambda kafka: ask(kafka, questions))))
    if as_json:
        print_json(listings)
    else:
        _print_listings(listings, totals=not (key or lane or cause))
    _require_answers(listings)


def _action_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        config_option,
        json_option,
        click.option("--by", default=actor, help="Who is acting. Default: your login and host."),
        click.option("--reason", "-m", default="", help="Why. It is recorded with who acted."),
        click.option("--all", "everything", is_flag=True, help="All that waits in the pipeline."),
        _cause_option,
        lane_option,
        _key_option,
        click.argument("id", required=False),
        click.argument("pipeline"),
    ):
        command = option(command)
    return command


@waiting.command("run")
@_action_options
def run_now(**options: Any) -> None:
    """Make the next attempt of waiting retries now, and probe held lanes. Order is kept."""
    _act("run", **options)


@waiting.command("give-up")
@_action_options
def give_up(**options: Any) -> None:
    """Make dead letters of waiting messages now, with a --reason. They can be redriven."""
    _act("give_up", **options)


def _act(
    verb: Verb,
    pipeline: str,
    id: str | None,
    key: bytes | None,
    lane: str,
    cause: str,
    everything: bool,
    reason: str,
    by: str,
    as_json: bool,
) -> None:
    if sum(map(bool, (id, key, lane, cause, everything))) != 1:
        raise click.UsageError("give exactly one of an id, --key, --lane, --cause and --all")
    if verb == "give_up" and not reason.strip():
        raise click.UsageError("say why with --reason: each dead letter will carry it")
    settings, told = load_settings(), time.monotonic()
    (name,) = _pipelines(settings, pipeline)
    question = new_question(
        verb, name, by=by, reason=reason, key=key, lane=lane, id=as_text(id), cause=as_text(cause)
    )

    def progress(heard: Sequence[Replies]) -> None:
        nonlocal told
        count = sum(effects_of(heard[0]).outcomes.values())
        if count and time.monotonic() - told > HEARTBEAT:
            told = time.monotonic()
            click.echo(f"{count:,} so far", err=True)

    (effects,) = map(effects_of, run(settings, lambda kafka: ask(kafka, [question], progress)))
    if as_json:
        print_json(effects)
    else:
        for line in wording.outcomes(effects):
            click.echo(printable(line))
    _require_answers([effects])
    if "unfinished" in effects.outcomes:
        raise click.exceptions.Exit(1)
    if not (effects.outcomes or effects.probed_lanes):
        # Not that nothing waits: a busy lane has nothing to try, a dead letter nothing to give up.
        idle = f"in {name} to {'try now' if verb == 'run' else 'give up'}"
        if not everything:
            raise StreamappError(f"found nothing like that {idle}: see `streamapp waiting list`")
        click.echo(f"Found nothing {idle}.", err=as_json)


def _pipelines(settings: Settings, name: str | None) -> list[str]:
    if name is not None and name not in settings.pipelines:
        known = ", ".join(settings.pipelines) or "none"
        raise StreamappError(f"no pipeline {name!r} is configured; the settings have: {known}")
    return list(settings.pipelines) if name is None else [name]


def _require_answers(results: Sequence[Listing | Effects]) -> None:
    if faults := wording.faults(results):
        raise StreamappError("; ".join(faults))


def _print_listings(listings: Sequence[Listing], *, totals: bool) -> None:
    rows = [
        (
            listing.pipeline,
            row.waits_for.replace("_", " "),
            row.key,
            row.lane,
            row.depth,
            span(clock.now() - row.since.timestamp()),
            wording.next_try(row.next_try),
            row.id,
            row.cause,
        )
        for listing in listings
        for row in listing.waiting
    ]
    if rows:
        columns = "Pipeline", "Waits for", "Key", "Lane", "Depth", "Age", "Next try", "Id", "Cause"
        print_table(columns, rows)
        click.echo()
    causes = [
        (listing.pipeline, cause.count, cause.id, cause.text)
        for listing in listings
        for cause in listing.causes
    ]
    if causes and totals:
        print_table(("Pipeline", "Retries", "Cause id", "Cause"), causes)
        click.echo()
    for listing in listings:
        if listing.retries is not None:
            click.echo(f"{listing.pipeline}: {_in_words(listing, totals)}")


def _in_words(listing: Listing, totals: bool) -> str:
    where = " in the partitions that answered" * bool(listing.unanswered or listing.problems)
    more = " There is more than is shown." * listing.truncated
    more += " The retries were too many to read them all." * (not listing.retries_complete)
    if not totals:
        return f"{len(listing.waiting):,} found{where}.{more}"
    least = "at least " * (not listing.retries_complete)
    return (
        f"blocked keys {listing.blocked_keys:,}, parked messages {listing.parked:,}, "
        f"other retries {least}{listing.retries:,}{where}.{more}"
    )
