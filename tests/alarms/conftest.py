import pytest

from tests.alarms.support import Bench


@pytest.fixture
async def start(site):
    """Makes a `Bench` with these further settings. Each is like a worker of its own."""
    site.configure({"pipelines.alarms.dashboard.create": True})
    benches = []

    async def make(changes={}):  # noqa: B006
        site.configure({f"pipelines.alarms.{key}": value for key, value in changes.items()})
        benches.append(Bench(site))
        await benches[-1].provision()
        if site.settings.pipelines["alarms"]["dashboard"] == {"create": True}:
            await site.sql("INSERT INTO dashboard_alarm VALUES (7), (8) ON CONFLICT DO NOTHING")
        return benches[-1]

    yield make
    for bench in benches:
        await bench.close()
