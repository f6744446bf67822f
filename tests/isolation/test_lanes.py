"""One customer's trouble stays theirs, and the brake stops a bad deploy."""

import asyncio

import pytest
from aiohttp import web

from tests.isolation.support import LIFE
from tests.support.waiting import eventually, until_equal


@pytest.fixture
async def endpoint():
    """Yields its URL, and the paths that answer 503 for an hour."""
    down = set()

    async def answer(request):
        busy = {"status": 503, "headers": {"Retry-After": "3600"}}
        return web.Response(**busy if request.path[1:] in down else {})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", down
    await runner.cleanup()


async def test_a_lane_is_held_paused_and_braked_alone(shop, site, endpoint):
    url, down = endpoint
    shop.configure(ordering="retries", brake=3)
    site.environment["LANES"] = "1"
    worker = await site.worker()
    down |= {"back", "gone"}
    await shop.set_faults({"wrong": "refuse"})
    paused = await site.cli("pause", "orders", "--lane", "<b>", "--reason", "asked to")
    assert "Paused lane <b> of orders. Handling has stopped on 1 worker" in paused.stdout

    for customer in ("back", "gone", "<b>", "fine"):
        keys = [f"{customer}{number}" for number in range(4)]
        await shop.send(keys, customer=customer, url=f"{url}/{customer}")
    await shop.send(["bad1", "bad2", "bad3"], ["wrong"], customer="bad")
    await eventually(lambda: "The brake has paused lane bad" in worker.log)
    await shop.send(["bad4"], customer="bad")
    await shop.until(fine0=LIFE, fine3=LIFE)
    held = ("held_lane", 12)
    await shop.until_waiting(
        back=held, gone=held, bad=("paused_lane", 3), **{"<b>": ("paused_lane", 12)}
    )
    await shop.until_parked(messages=39, held_lanes=2)
    assert await worker.status("/readyz") == 200
    assert await worker.metric("streamapp_holds_total") == 0
    assert await worker.metric("streamapp_paused_lanes") == 2
    assert "<strong>Lane &lt;b&gt;</strong>" in (await worker.get("/console")).text
    status, traced = await asyncio.gather(site.cli("status"), site.cli("trace", "gone0/paid"))
    assert "Lane bad of orders is paused by the brake: 3 messages in a row" in status.stdout
    assert "waits for the lane gone, which was held" in traced.stdout

    down.remove("back")
    ran, given_up, _, _ = await asyncio.gather(
        shop.ask("waiting", "run", "orders", "--lane", "back"),
        shop.ask("waiting", "give-up", "orders", "--lane", "gone", "--reason", "they left"),
        site.cli("resume", "orders", "--lane", "<b>"),
        site.cli("resume", "orders", "--lane", "bad"),
    )
    assert (ran["probed_lanes"], given_up["outcomes"]) == (["back"], {"dead": 12})
    await shop.until(
        **{f"{lane}{n}": LIFE for lane in ("back", "<b>") for n in range(4)}, bad4=LIFE
    )
    await shop.until_waiting(gone=("held_lane", 0))
    assert await worker.metric("streamapp_retries_total") == 0


async def test_the_brake_pauses_a_pipeline_until_it_is_resumed(shop, site):
    shop.configure(brake=3, concurrency=1)
    worker = await site.worker()
    await shop.set_faults({"paid": "refuse"})
    await shop.send(["a"], ["paid"])
    await shop.send("bcdefgh", ["paid"])

    async def pause():
        return (await shop.standing()).pause

    await eventually(pause)
    await until_equal(lambda: worker.metric("streamapp_dead_letters_total"), 3)
    status, refused = await asyncio.gather(
        site.cli("status"), site.cli("pause", "orders", "--lane", "a", expect=1)
    )
    assert "paused by the brake: 3 messages in a row became dead letters" in status.stdout
    assert "paid is refused" in status.stdout
    assert "orders has no lanes" in refused.stderr
    assert await site.count("calls") == 3
    await shop.set_faults({})
    assert "It was paused by the brake" in (await site.cli("resume", "orders")).stdout
    await until_equal(lambda: site.count("events"), 5)
