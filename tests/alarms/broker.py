"""The dashboard's side of RabbitMQ."""

import asyncio
from contextlib import asynccontextmanager

import aio_pika


@asynccontextmanager
async def dashboard_feed(site):
    """Gives the site an exchange and a queue of its own, and yields a function that publishes."""
    site.configure({"pipelines.alarms.exchange": site.name, "pipelines.alarms.queue": site.name})
    async with await aio_pika.connect(site.stack.rabbitmq_url) as connection:
        channel = await connection.channel()

        async def publish(*bodies):
            exchange = await channel.get_exchange(site.name)
            await asyncio.gather(
                *(exchange.publish(aio_pika.Message(it), "alarm") for it in bodies)
            )

        try:
            yield publish
        finally:
            for worker in site.workers:  # or it would declare them again
                await worker.kill()
            await channel.queue_delete(site.name)
            await channel.exchange_delete(site.name)
