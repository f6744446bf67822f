import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.control import ControlState
from streamapp.deadletters import ActionReport
from streamapp.records import JobReport
from streamapp.settings.model import KafkaSettings
from streamapp.web.console.jobs import MAX_RUNNING, Jobs
from streamapp.web.console.problems import Problem


@pytest.fixture
async def jobs():
    """Those of a worker that is alone, and so never writes to Kafka."""
    reporter = SimpleNamespace(state=ControlState(), announce=lambda: None)
    reporter.cluster = lambda: [SimpleNamespace(jobs=reporter.jobs())]
    jobs = Jobs(Kafka(KafkaSettings()), reporter)
    yield jobs
    await jobs.close()


def job(id):
    now = datetime.now(UTC)
    return JobReport(
        id=str(id), action="redrive", terms={}, by="ana", started=now, dry_run=False, rate=None
    )


async def test_jobs_are_bounded_while_they_run_and_afterwards(jobs):
    async def quick(progress):
        return ActionReport()

    for number in range(30):
        await jobs.start(job(f"quick {number:02}"), quick, wait=10)
    assert list(jobs.everywhere()) == [f"quick {number}" for number in range(10, 30)]

    for number in range(MAX_RUNNING):
        await jobs.start(job(number), lambda progress: asyncio.Event().wait(), wait=0)
    with pytest.raises(Problem) as refusal:
        await jobs.start(job("one more"), quick, wait=0)
    assert refusal.value.status == 429


async def test_a_stopped_job_counts_the_entries_that_it_had_in_hand(jobs):
    begun = []

    async def endless(progress):
        while True:
            begun.append(1)
            await asyncio.sleep(0.01)
            progress(ActionReport(done=len(begun)))

    started = await jobs.start(job(1), endless, wait=0.05)
    await jobs.stop("1", "ben")
    assert (started.state, started.note, started.done) == ("stopped", "Stopped by ben", len(begun))
