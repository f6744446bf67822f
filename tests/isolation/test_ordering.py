"""A key keeps its order, with real workers and commands."""

import asyncio
import json
import shutil

from tests.isolation.support import LIFE
from tests.support.waiting import eventually, until_equal

BLOCKED = ("dead_letter", 2)


async def test_a_key_keeps_its_order_through_failures_repairs_and_lost_workers(shop, site):
    shop.configure(ordering="strict")
    first = await site.worker()
    refused = ["redriven", "edited", "moved", "discarded"]
    await shop.set_faults({"late/paid": "fail"} | {f"{key}/paid": "refuse" for key in refused})
    await shop.send(["flaky"], flaky=True)
    await shop.send(["healthy", "late", *refused])
    await shop.until(healthy=LIFE, flaky=LIFE)
    await shop.until_second_retry(first, 1)
    waiting = {"late": ("retry", 2), **dict.fromkeys(refused, BLOCKED)}
    await shop.until_waiting(**waiting)
    await shop.until_parked(messages=5, blocked_keys=5)
    letters = {key: await shop.letter_of(key) for key in refused}

    status, behind_dead, behind_retry, replay = await asyncio.gather(
        site.cli("status"),
        site.cli("trace", "redriven/cancelled"),
        shop.ask("trace", "late/cancelled"),
        shop.ask("replay", "orders", "--from", "start", "--dry-run"),
    )
    assert status.stdout.splitlines()[1].split()[-3:] == ["5", "5", "0"]
    assert "redriven/cancelled: parked" in behind_dead.stdout
    assert f"is dead letter {letters['redriven']}: paid is refused" in behind_dead.stdout
    assert (
        "waits for attempt 3: paid has failed" in behind_retry["stories"][0]["events"][-1]["text"]
    )
    assert (replay["parked"], replay["dead_or_waiting"], replay["not_yet_handled"]) == (5, 5, 0)
    assert "<dt>Parked messages</dt><dd>5</dd>" in (await first.get("/console")).text

    # Only Kafka is left to remember who waits for what.
    await first.kill()
    shutil.rmtree(site.directory / site.settings.worker.data_dir)
    workers = [await site.worker(), site.launch()]
    await shop.send(["redriven"], ["refunded"])
    await workers[1].ready()
    await until_equal(lambda: workers[1].metric("streamapp_partitions"), 1)
    await shop.until_waiting(**waiting | {"redriven": ("dead_letter", 3)})

    async def edit(key, new_key):
        body = json.dumps({"key": new_key, "event": "paid", "edited": True}).encode()
        await site.cli("dlq", "redrive", letters[key], "--body-file", "-", input=body)

    await shop.set_faults({f"{key}/paid": "refuse" for key in refused[1:]})
    await asyncio.gather(
        site.cli("dlq", "redrive", letters["redriven"]),
        edit("edited", "edited"),
        edit("moved", "elsewhere"),
        site.cli("dlq", "discard", letters["discarded"], "--reason", "a test"),
        site.cli("waiting", "run", "orders", "--key", "late"),
    )
    unpaid = ["created", "cancelled"]
    await shop.until(
        late=LIFE,
        redriven=[*LIFE, "refunded"],
        edited=LIFE,
        moved=unpaid,
        elsewhere=["paid"],
        discarded=unpaid,
    )
    traced, _ = await asyncio.gather(
        shop.ask("trace", "discarded/paid"), site.cli("dlq", "reopen", letters["discarded"])
    )
    await shop.send(["discarded"], ["refunded"])
    await shop.until(discarded=[*unpaid, "refunded"])
    await shop.until_waiting()
    assert [story["state"] for story in traced["stories"]] in (["discarded"], ["dead"])
    calls = await shop.events("calls")
    assert (calls["edited"], calls["elsewhere"]) == (
        ["created", "paid", "paid", "cancelled"],
        ["paid"],
    )


async def test_at_max_parked_the_input_waits_loudly_and_a_discard_gets_through(shop, site):
    shop.configure(ordering="strict", max_parked=2000)
    worker = await site.worker()
    await shop.set_faults({"a/0": "refuse"})
    events = list(map(str, range(40)))
    await shop.send(["a"], events[:20])
    await shop.until_waiting(a=("dead_letter", 20))
    await shop.send(["a"], events[20:])
    await eventually(lambda: "have reached max_parked" in worker.log)
    assert await worker.metric("streamapp_parked_full") == 1
    await shop.until_parked(full=True)
    assert "the input waits at max_parked" in (await site.cli("status")).stdout
    assert (await shop.standing()).lag == 20

    await site.cli("dlq", "discard", "--all", "--reason", "a test")
    await shop.until(a=events[1:])
    await until_equal(lambda: worker.metric("streamapp_parked_full"), 0)

    assert await worker.stop() == 0
    status, listing = await asyncio.gather(
        site.cli("status"), site.cli("waiting", "list", expect=1)
    )
    assert status.stdout.splitlines()[1].split()[-3:] == ["?", "?", "?"]
    assert "partitions 0, 1 of orders did not answer" in listing.stderr
    assert not listing.stdout
