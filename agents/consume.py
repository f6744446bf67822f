"""A pipeline's Faust agents. One event is one partition's batch."""

from collections.abc import Awaitable, Callable
from typing import Any

from streamapp.delivery.intake import Intake
from streamapp.delivery.rebalance import Revoked
from streamapp.delivery.retry import when_due
from streamapp.runtime.application import Application
from streamapp.runtime.assignment import Batch
from streamapp.runtime.pipeline_runner import PipelineRunner


def add_agents(app: Application, runner: PipelineRunner) -> None:
    name, topics = runner.plan.name, runner.plan.topics
    stays = dict(zip(topics.retries, runner.plan.schedule.stays, strict=True))

    async def fresh(batch: Batch, intake: Intake) -> None:
        await intake.deliver(batch.records)

    async def retries(batch: Batch, intake: Intake) -> None:
        scope = batch.assignment.scope
        async for due in when_due(batch.records, stays[batch.partition.topic], scope):
            await intake.deliver_retries(due)

    def agent(work: Callable[[Batch, Intake], Awaitable[None]]) -> Any:
        async def consume(stream: Any) -> None:
            async for event in stream.noack().events():
                batch: Batch = event.value
                try:
                    async with batch.assignment.scope.waiting():
                        intake = await runner.intake(batch.partition.partition)
                    await work(batch, intake)
                except Revoked:
                    pass  # the partition's next owner starts from what was acknowledged
                except Exception as error:
                    app.fail(error)
                await stream.ack(event)  # which only lets the partition have its next batch

        return consume

    app.add_agent(f"{name}.input", [topics.input], agent(fresh), "Delivers new messages")
    app.add_agent(f"{name}.retries", topics.retries, agent(retries), "Delivers retries when due")
