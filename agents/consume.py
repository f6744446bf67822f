"""A pipeline's Faust agents. One event is one partition's batch."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from streamapp.deadletters.indexer import Indexer
from streamapp.delivery.lease import Released
from streamapp.delivery.waiting import as_they_ripen
from streamapp.runtime.application import Application
from streamapp.runtime.duty import Duty
from streamapp.runtime.station import Station
from streamapp.runtime.tenure import Batch
from tables.owned import OwnedTables
from tables.processed import ProcessedTable


def add_agents(app: Application, station: Station) -> None:
    plan, delivery = station.plan, station.delivery
    stays = dict(zip(plan.topics.retries, plan.schedule.stays, strict=True))
    tables = _add_tables(app, station)

    async def fresh(batch: Batch, table: ProcessedTable) -> None:
        await delivery.deliver(batch.records, table, batch.tenure.lease)
        batch.acknowledge(batch.records[-1])

    async def retries(batch: Batch, table: ProcessedTable) -> None:
        lease = batch.tenure.lease
        async for ripe in as_they_ripen(batch.records, stays[batch.partition.topic], lease):
            await delivery.deliver_retries(ripe, table, lease)
            batch.acknowledge(ripe[-1])

    _add_agent(app, f"{plan.name}.input", [plan.topics.input], tables, fresh)
    _add_agent(app, f"{plan.name}.retries", plan.topics.retries, tables, retries)
    if plan.settings.postgres:
        # No grace: the index is transactional, and its next keeper goes on from where it stands.
        station.add_duty(Duty(Indexer(plan, app.kafka).run, grace=0))


def _add_agent(
    app: Application,
    name: str,
    topics: Sequence[str],
    tables: OwnedTables,
    work: Callable[[Batch, ProcessedTable], Awaitable[None]],
) -> None:
    # An actor for each partition, so that one which waits keeps no other waiting.
    actors = len(topics) * app.settings.kafka.partitions

    async def agent(stream: Any) -> None:
        async for event in stream.noack().events():
            batch: Batch = event.value
            try:
                async with batch.tenure.lease.waiting():
                    table = await tables.ready(batch.partition.partition)
                await work(batch, table)
            except Released:
                pass  # the partition's next owner starts from what was acknowledged
            except Exception as error:
                app.fail(error)
            await stream.ack(event)

    app.agent(app.topic(*topics), name=name, concurrency=actors)(agent)


def _add_tables(app: Application, station: Station) -> OwnedTables:
    def open_table(partition: int) -> ProcessedTable:
        lifetime = station.layout.marker_lifetime
        return ProcessedTable(station.plan, partition, app.kafka, app.data_dir, lifetime)

    async def close() -> None:
        tables.own(set())

    tables = OwnedTables(station.plan.name, open_table)
    station.recovering = lambda: tables.recovering
    app.batches.on_assigned.append(lambda _: tables.own(station.partitions))
    app.jobs.append(tables.sweep_daily)
    app.after_leaving.append(close)
    return tables
