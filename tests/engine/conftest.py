import json
from itertools import pairwise

import pytest


class Jobs:
    """The scriptable test pipeline, on a site."""

    def __init__(self, site):
        self.site = site
        self.topics = site.topics("jobs")
        site.configure({"pipelines.jobs.module": "tests.support.pipelines"})

    def configure(self, **options):
        self.site.configure({f"pipelines.jobs.{key}": value for key, value in options.items()})

    async def send(self, *jobs, partition=0):
        bodies = [json.dumps(job).encode() for job in jobs]
        await self.site.produce(self.topics.input, bodies, partition=partition)

    async def effects(self):
        return [name for (name,) in await self.site.sql("SELECT id FROM effects ORDER BY position")]

    async def attempts(self, name):
        rows = await self.site.sql("SELECT attempt FROM calls WHERE id = $1 ORDER BY at", name)
        return [attempt for (attempt,) in rows]

    async def gaps(self, name):
        """The seconds between a job's calls."""
        rows = await self.site.sql("SELECT at FROM calls WHERE id = $1 ORDER BY at", name)
        return [(b - a).total_seconds() for (a,), (b,) in pairwise(rows)]

    async def dead_letters(self):
        return await self.site.dead_letters("jobs")

    async def status(self):
        (status,) = json.loads((await self.site.cli("status", "--json")).stdout)
        return status


@pytest.fixture
def jobs(site):
    return Jobs(site)
