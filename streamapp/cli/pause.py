"""``streamapp pause`` and ``streamapp resume``."""

import contextlib
from datetime import UTC, datetime

import click
from pydantic import TypeAdapter

from streamapp.cli.options import config_option, json_option, lane_option
from streamapp.cli.shared import actor, load_settings, print_json, run
from streamapp.cluster.pause import MAX_REASON, Answers, name_of, pause_workers, resume_workers
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.errors import StreamappError
from streamapp.records import Pause, as_text
from streamapp.redaction import printable
from streamapp.settings.bounds import in_words
from streamapp.settings.plans import load_plan
from streamapp.settings.types import Duration


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        return TypeAdapter(Duration).validate_python(text)
    raise click.BadParameter("expected a duration such as 30s or 2m", param_hint="--timeout")


@click.command()
@click.argument("pipeline")
@lane_option
@click.option("--reason", default="", help="Recorded with the pause.")
@click.option(
    "--timeout", default="60s", metavar="DURATION", help="How long to wait. Default: 60s."
)
@json_option
@config_option
def pause(pipeline: str, lane: str, reason: str, timeout: str, as_json: bool) -> None:
    """Stop the handling of PIPELINE on all workers, until `streamapp resume`.

    Returns once no live worker is in the handler. The pause outlasts restarts, and the bridge
    goes on, so messages wait in Kafka. A paused lane's messages are parked, and the others go on.
    """
    seconds, order = _seconds(timeout), _order(True, reason)
    settings = load_settings()
    plan, what = load_plan(settings, pipeline), _subject(pipeline, lane)
    if lane and not plan.pipeline.lane:
        raise StreamappError(
            f"{pipeline} has no lanes: leave out --lane, or give its Pipeline lane="
        )

    async def work(kafka: Kafka) -> Answers:
        await TopicLayout(plan, kafka).require()
        return await pause_workers(kafka, pipeline, order, seconds, lane)

    answers = run(settings, work)
    if as_json:
        workers = {state: list(map(name_of, reports)) for state, reports in vars(answers).items()}
        print_json({"pipeline": pipeline, "pause": order, "workers": workers} | _lane(lane))
    if answers.lost:
        click.echo(f"Warning: {printable(answers.warning())}", err=True)
    if shortfall := answers.shortfall():
        raise StreamappError(
            f"the pause of {what} is recorded, but after {seconds:g} s {shortfall}"
            ". Run this command again to wait longer, or stop that worker"
        )
    if not as_json:
        click.echo(f"Paused {what}. {answers.in_words()}.")


@click.command()
@click.argument("pipeline")
@lane_option
@click.option("--reason", default="", help="Recorded with the resumption.")
@json_option
@config_option
def resume(pipeline: str, lane: str, reason: str, as_json: bool) -> None:
    """Let the workers handle PIPELINE, or one lane, again. This also ends a pause by the brake."""
    order = _order(False, reason)
    settings = load_settings()
    plan, what = load_plan(settings, pipeline), _subject(pipeline, lane)

    async def work(kafka: Kafka) -> ControlState:
        await TopicLayout(plan, kafka).require()
        return await resume_workers(kafka, pipeline, order, lane)

    before = run(settings, work)
    ended = before.pause_of(pipeline, lane)
    if as_json:
        print_json({"pipeline": pipeline, "ended": ended} | _lane(lane))
    elif ended:
        why = f": {ended.reason}" if ended.reason else "."
        paused = f"It was paused by {ended.by} at {in_words(ended.at)}{why}"
        click.echo(printable(f"Resumed {what}. {paused}"))
    else:
        click.echo(f"{what} is not paused.")
    if lane and before.pause_of(pipeline):
        click.echo(f"The whole of {pipeline} is still paused: resume it without --lane.", err=True)
    elif not lane and before.paused_lanes(pipeline):
        click.echo(
            "Some lanes are still paused: `streamapp status` names them, and --lane resumes one.",
            err=True,
        )


def _subject(pipeline: str, lane: str) -> str:
    return printable(f"lane {lane} of {pipeline}") if lane else pipeline


def _lane(lane: str) -> dict[str, str]:
    return {"lane": lane} if lane else {}


def _order(paused: bool, reason: str) -> Pause:
    if len(reason) > MAX_REASON:
        raise click.BadParameter(f"the limit is {MAX_REASON:,} characters", param_hint="--reason")
    return Pause(paused=paused, by=actor(), at=datetime.now(UTC), reason=as_text(reason.strip()))
