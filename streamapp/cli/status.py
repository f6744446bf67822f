"""``streamapp status``."""

import asyncio
from collections.abc import Sequence
from typing import NoReturn

import click
import msgspec

from streamapp import clock
from streamapp.bridges.sources import bridge_for
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, print_table, run
from streamapp.cluster.lag import PipelineLag, read_lags
from streamapp.cluster.outages import Outage, outages, server_name, source_backlog, stoppages
from streamapp.cluster.pause import name_of
from streamapp.cluster.workers import LiveWorkers, Member
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlTopic
from streamapp.deadletters import Counts, DeadLetters
from streamapp.dependency import Dependency
from streamapp.errors import DependencyDown, StreamappError, containing_panics
from streamapp.records import PipelineReport, SourceBacklog
from streamapp.redaction import explain, printable
from streamapp.settings.bounds import in_words, moment, span
from streamapp.settings.model import Settings
from streamapp.settings.plans import Plan, load_plans

_INDEX_SECONDS = 8.0
_NAMED_LANES = 10
_COLUMNS = ("Pipeline", "Received", "Lag", "Retries waiting", "Dead letters", "Redriving")
_PARKED_COLUMNS = ("Parked", "Blocked keys", "Held lanes")


@click.command()
@json_option
@config_option
def status(as_json: bool) -> None:
    """Show what is down, each pipeline's backlog and dead letters, and the workers.

    Lag, retries and dead letters need no worker. Without Kafka it checks the other servers
    itself, and exits with 1.
    """
    settings = load_settings()

    async def look(kafka: Kafka) -> tuple[list[PipelineLag], dict[str, Counts], list[Member]]:
        try:
            lags, workers = await read_lags(kafka, list(settings.pipelines)), LiveWorkers()
            workers.update(await ControlTopic(kafka).read())
        except DependencyDown as down:
            await _explain_outage(settings, down, err=as_json)
        members = workers.members()
        return lags, await _dead_letters(settings, kafka), members

    at = moment(clock.now())
    lags, counts, members = run(settings, look)
    found = [(lag, counts.get(lag.pipeline)) for lag in lags]
    if as_json:
        return print_json(
            [
                msgspec.to_builtins(lag)
                | {"dead_letters": dead, "at": at}
                | _from_workers(lag.pipeline, members)
                for lag, dead in found
            ]
        )
    _print_outages(list(settings.pipelines), members)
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
                _state(lag, _reports(lag.pipeline, members), settings.kafka.partitions),
            )
            for lag, dead in found
        ],
    )
    for lag, _ in found:
        _print_backlog(lag.pipeline, source_backlog(_reports(lag.pipeline, members)))
        _print_notes(lag)
    click.echo(f"\nAs of {in_words(at)}, {'the workers are:' if members else 'no worker runs.'}")
    for member in members:
        silence = span(at.timestamp() - member.heard.timestamp())
        state = f"{member.state}, last heard {silence} ago"
        click.echo(printable(f"  {name_of(member.report)}: {state}"))
    if any(dead and dead.open for _, dead in found):
        click.echo("\nSee their causes: streamapp dlq list --groups", err=True)
    return None


def _parked(lag: PipelineLag) -> tuple[int | str, ...]:
    parked = lag.parked
    return (parked.messages, parked.blocked_keys, parked.held_lanes) if parked else ("?",) * 3


def _reports(pipeline: str, members: Sequence[Member]) -> list[PipelineReport]:
    live = [member.report.pipelines for member in members if member.state == "live"]
    return [pipelines[pipeline] for pipelines in live if pipeline in pipelines]


def _outages(members: Sequence[Member], pipeline: str = "") -> list[Outage]:
    return outages([member.report for member in members if member.state == "live"], pipeline)


def _from_workers(pipeline: str, members: Sequence[Member]) -> dict[str, object]:
    reports = _reports(pipeline, members)
    return {
        "outages": _outages(members, pipeline),
        "hold": next((report.hold for report in reports if report.hold), None),
        "source_backlog": source_backlog(reports),
        "workers": [
            {"host": each.report.host, "address": each.report.address}
            | {"state": each.state, "heard": each.heard}
            for each in members
            if pipeline in each.report.pipelines
        ],
    }


def _state(lag: PipelineLag, reports: Sequence[PipelineReport], partitions: int) -> str:
    states = [lag.pause.in_words()] if lag.pause else []
    states += [f"on hold: {report.hold}" for report in reports if report.hold][:1]
    if lag.parked and lag.parked.full:
        states.append("the input waits at max_parked")
    owned = {number for report in reports for number in report.partitions}
    if reports and len(owned) < partitions:
        states.append(f"{partitions - len(owned)} of {partitions} partitions have no worker")
    return "; ".join(states)


def _print_outages(pipelines: Sequence[str], members: Sequence[Member]) -> None:
    lines = [f"{outage.in_words()}: {outage.reason}" for outage in _outages(members)]
    for name in pipelines:
        lines += [f"{name}: {sentence}" for sentence in stoppages(_reports(name, members))]
    if lines:
        click.echo("\n".join(map(printable, lines)) + "\n")


def _print_backlog(pipeline: str, backlog: SourceBacklog | None, *, err: bool = False) -> None:
    if backlog and backlog.messages:
        count = f"{'at least ' * (not backlog.exact)}{backlog.messages:,}"
        click.echo(f"Waiting in {server_name(backlog.server)} for {pipeline}: {count}", err=err)


async def _explain_outage(settings: Settings, kafka: DependencyDown, *, err: bool) -> NoReturn:
    """No worker can be heard, so look at the other servers from here."""
    try:
        plans = load_plans(settings)
    except StreamappError as error:
        plans = []
        click.echo(f"The other servers are not checked: {printable(explain(error))}", err=True)
    for plan in plans:
        bridge = bridge_for(plan) if plan.source in ("nats", "rabbitmq") else None
        servers = [each for each in (bridge, *plan.pipeline.needs) if each and each.name != "kafka"]
        for problem in dict.fromkeys(await asyncio.gather(*(_check(plan, it) for it in servers))):
            if problem:
                click.echo(printable(problem), err=err)
        _print_backlog(plan.name, bridge.backlog if bridge else None, err=err)
    raise StreamappError(
        f"{kafka}. If the workers cannot reach it either, nothing is taken in or handled: "
        "any worker's /console says since when"
    )


async def _check(plan: Plan, server: Dependency) -> str | None:
    timeout = plan.settings.monitoring.health_timeout
    try:
        async with asyncio.timeout(timeout):
            with containing_panics():
                await server.check()
    except TimeoutError:
        reason = f"no answer within {timeout:g} s"
    except Exception as error:
        reason = error.reason if isinstance(error, DependencyDown) else explain(error)
    else:
        return None
    finally:
        await asyncio.gather(server.close(), return_exceptions=True)
    return f"{server_name(server.name)} is down for {plan.name}: {reason}"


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
            unread = await letters.refresh()
            for name, why in unread.items():
                click.echo(f"Dead letters of {name} are not counted: {explain(why)}", err=True)
            return {name: it for name, it in (await letters.counts()).items() if name not in unread}
    except TimeoutError:
        reason = "the index is slow or far behind; `streamapp dlq list` waits for it"
    except StreamappError as error:
        reason = explain(error)
    click.echo(f"Dead letters are not counted: {printable(reason)}", err=True)
    return {}
