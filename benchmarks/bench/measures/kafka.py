"""Kafka to deduplicated row."""

from collections.abc import Callable
from functools import partial

from aiokafka import AIOKafkaProducer

from benchmarks.bench.lab import Figures, Lab, Runs
from benchmarks.bench.process import Process
from benchmarks.bench.site import Site
from benchmarks.bench.traffic import Traffic
from streamapp.records import MAX_RECORD

BACKLOG = 80_000
_WARM_UP = 100
_BATCH = 500


async def against_quix(lab: Lab) -> Runs:
    traffic = Traffic(lab.size(BACKLOG))
    warm_up = Traffic(_WARM_UP, first=len(traffic.bodies))
    backlog, expected = traffic.records(), warm_up.rows + traffic.rows

    async def run(start: Callable[[Site], Process]) -> Figures:
        async with Site(lab, telegrams={"publish_categories": []}) as site:
            rows = partial(site.database.fetchval, "SELECT count(*) FROM aviation.streamapp_keys")

            async def warm() -> bool:
                return await rows() == len(warm_up.rows)

            await site.write(site.topics.input, warm_up.records())
            process = start(site)
            options = site.kafka.client_options() | {"max_batch_size": MAX_RECORD}
            # Both read only what is committed, so a transaction releases the backlog at once.
            async with (
                AIOKafkaProducer(**options, transactional_id=site.name) as producer,
                producer.transaction(),
            ):
                await process.until("the first rows", warm, every=0.1)
                for partition, records in backlog.items():
                    for first in range(0, len(records), _BATCH):
                        batch = producer.create_batch()
                        for key, body, headers in records[first : first + _BATCH]:
                            batch.append(timestamp=None, key=key, value=body, headers=headers)
                        await producer.send_batch(batch, site.topics.input, partition=partition)
            figures = await lab.race(process, rows, len(expected), len(traffic.bodies))
            await site.verify_telegrams(expected, published=False)
            return figures

    return await lab.alternate(
        {
            "streamapp": partial(run, Site.worker),
            "Quix Streams": partial(run, lambda site: site.peer("quix")),
        }
    )
