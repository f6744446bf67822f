"""The markers that past traffic would have left."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from agents.telegrams.samples import heading_id
from benchmarks.bench.traffic import PARTITIONS
from streamapp.records import VERSION, Done, done_key, encode

_DAYS = 10
_BATCH = 2500


def history(count: int) -> Iterator[tuple[int, list[tuple[bytes, bytes]]]]:
    """Batches with their partitions. Message ids recur daily, so new keys fall among the old."""
    dice, names = random.Random(count), [heading_id(it) for it in range(count // _DAYS)]
    for day in range(_DAYS):
        when = datetime.now(UTC) - timedelta(days=_DAYS - day)
        date_time, stored = f"{when:%Y-%m %d%H%M}", f"{when.timestamp() * 1e9:.0f}"
        for start in range(0, len(names), _BATCH * PARTITIONS):
            for partition in range(PARTITIONS):
                stop = min(start + _BATCH * PARTITIONS, len(names))
                batch = [
                    (
                        done_key((names[n], date_time), "", dice.randbytes(16)),
                        encode(Done(VERSION, f"js:TELEGRAMS:{n}:{stored}", 0, None)),
                    )
                    for n in range(start + partition, stop, PARTITIONS)
                ]
                yield partition, batch
