"""A pipeline's Faust agents. One event is one partition's batch."""

from collections.abc import Awaitable, Callable
from typing import Any

from streamapp.delivery.rebalance import Revoked
from streamapp.delivery.retry import when_due
from streamapp.runtime.application import Application
from streamapp.runtime.assignment import Batch
from streamapp.runtime.pipeline_runner import PipelineRunner
from tables.changelog import ProcessedTable


def add_agents(app: Application, runner: PipelineRunner) -> None:
    name, topics, delivery = runner.plan.name, runner.plan.topics, runner.delivery
    stays = dict(zip(topics.retries, runner.plan.schedule.stays, strict=True))

    async def fresh(batch: Batch, table: ProcessedTable) -> None:
        await delivery.deliver(batch.records, table, batch.assignment.scope)
        batch.acknowledge(batch.records[-1])

    async def retries(batch: Batch, table: ProcessedTable) -> None:
        scope = batch.assignment.scope
        async for due in when_due(batch.records, stays[batch.partition.topic], scope):
            await delivery.deliver_retries(due, table, scope)
            batch.acknowledge(due[-1])

    def agent(work: Callable[[Batch, ProcessedTable], Awaitable[None]]) -> Any:
        async def consume(stream: Any) -> None:
            async for event in stream.noack().events():
                batch: Batch = event.value
                try:
                    async with batch.assignment.scope.waiting():
                        table = await runner.tables.ready(batch.partition.partition)
                    await work(batch, table)
                except Revoked:
                    pass  # the partition's next owner starts from what was acknowledged
                except Exception as error:
                    app.fail(error)
                await stream.ack(event)

        return consume

    app.add_agent(f"{name}.input", [topics.input], agent(fresh), "Delivers new messages")
    app.add_agent(f"{name}.retries", topics.retries, agent(retries), "Delivers retries when due")
