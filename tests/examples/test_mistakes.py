"""What a team is told at start about the usual mistakes in its module."""

import pytest

from tests.support.waiting import eventually

PIPELINE = 'from streamapp import Pipeline\norders = Pipeline("orders")\n'


def launch(site, source):
    (site.directory / "shop.py").write_text(source)
    site.configure({"pipelines.orders.module": "shop"})
    return site.launch()


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (
            PIPELINE + "@orders.handler\ndef charge(message): ...",
            "charge must be declared with `async def`",
        ),
        ("import os\nimport absent_library", "No module named 'absent_library'"),
        (PIPELINE, "has no handler: decorate one with @orders.handler"),
    ],
    ids=["not async", "does not import", "no handler"],
)
async def test_a_mistake_stops_the_worker_with_one_line(site, source, advice):
    worker = launch(site, source)

    assert await worker.exited() == 1
    [line] = worker.log.splitlines()
    assert advice in line


async def test_a_pipeline_without_a_dependency_draws_a_warning(site):
    worker = launch(site, PIPELINE + "@orders.handler\nasync def charge(message): ...")

    await eventually(lambda: "Pipeline orders has no dependency to check" in worker.log)
    await worker.ready()
