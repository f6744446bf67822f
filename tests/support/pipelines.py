"""A pipeline whose messages say how to treat them. Use ``module = "tests.support.pipelines"``.

{"id": 1} leaves a row in `effects` for each call that succeeds, and in `calls` for every call.
Other keys: "fail" (attempts that fail), "retry_after", "permanent" (until redriven), "sleep",
"die", "block", "backtrack", "deaf" (ignores cancellation), "skip" (filtered), "key" (order key).
"""

import asyncio
import contextlib
import os
import re
import signal
import time
from pathlib import Path

from streamapp import PermanentError, Pipeline, Postgres, TransientError

if skew := float(os.environ.get("CLOCK_SKEW", 0)):  # as if this worker's machine were set wrongly
    true_time = time.time
    time.time = lambda: true_time() + skew

database = Postgres(migrations=Path(__file__).with_name("migrations"))
jobs = Pipeline(
    "jobs",
    identity=lambda message: (message.json["id"],),
    accept=lambda message: not message.json.get("skip"),
    order_key=lambda message: message.json.get("key"),
    needs=[database],
    noun="job",
)


@jobs.handler
async def work(message):
    job, (name,) = message.json, message.identity
    await database.execute(
        "INSERT INTO calls (id, attempt, pid) VALUES ($1, $2, $3)",
        name,
        message.attempt,
        os.getpid(),
    )
    if job.get("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(job.get("block", 0))
    if job.get("backtrack"):
        re.fullmatch("(a+)+b", "a" * 60)
    await asyncio.sleep(job.get("sleep", 0))
    while job.get("deaf"):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
    if job.get("permanent") and not message.redrive:
        raise PermanentError(job["permanent"])
    if message.attempt <= job.get("fail", 0):
        raise TransientError(f"job {name} failed", retry_after=job.get("retry_after", 0))
    await database.execute("INSERT INTO effects (id) VALUES ($1)", name)
    return f"effect {name}"


@jobs.restore
async def restore(messages):
    restored = await database.fetch(
        "INSERT INTO effects (id) SELECT unnest($1::text[]) EXCEPT SELECT id FROM effects "
        "RETURNING id",
        [message.identity[0] for message in messages],
    )
    return len(restored)
