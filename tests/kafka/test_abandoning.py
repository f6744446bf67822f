"""A producer that is given up."""

import asyncio
import gc

from streamapp.connections.kafka import Kafka


async def test_a_cancelled_write_leaves_no_unread_error_in_the_log(site, caplog):
    gc.collect()  # what earlier tests have left
    caplog.clear()
    kafka = Kafka(site.settings.kafka)
    producer = await kafka._connect()
    batch = producer.pack([(None, b"unsent", ())], 0, None)
    write = asyncio.create_task(producer.append(batch, f"{site.name}-absent", 0))
    await asyncio.sleep(0)
    write.cancel()
    await asyncio.wait([write])
    await kafka.close()
    del kafka, producer, batch, write
    gc.collect()  # An unread exception is logged only when its future is freed.
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []
