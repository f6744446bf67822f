"""Pausing, and dealing with what waits, in real Chromium with JavaScript off."""

import json
import re

from playwright.async_api import expect

from tests.console.support import fits_a_phone, visitor, words
from tests.isolation.conftest import shop  # noqa: F401
from tests.isolation.support import LIFE
from tests.support.browser import chromium
from tests.support.waiting import eventually, until_equal

MARKUP = "<img src=x>&amp; /?#"
JOBS = """
from streamapp import Pipeline, TransientError
jobs = Pipeline("jobs", identity=lambda message: message.text, noun="job")
@jobs.handler
async def work(message):
    if message.attempt == 1:
        raise TransientError(f"job {message.text} failed", retry_after=3600)
"""

expect.set_options(timeout=20_000)


class Desk:
    def __init__(self, worker, page):
        self.worker, self.page, self.main = worker, page, page.get_by_role("main")

    async def click(self, role, name):
        async with self.page.expect_navigation():
            await self.page.get_by_role(role, name=name, exact=True).click()

    async def fill(self, label, text):
        await self.page.get_by_label(label).fill(text)

    async def sees(self, *texts):
        for text in texts:
            await expect(self.main).to_contain_text(text, use_inner_text=True)
        await fits_a_phone(self.page)

    async def trace(self, id):
        await self.click("link", "Trace")
        await self.fill("Id or order key", id)
        await self.click("button", "Trace")


async def test_an_operator_pauses_hurries_and_gives_up(shop, site):  # noqa: F811
    shop.configure(ordering="strict")
    site.environment["LANES"] = "1"
    (site.directory / "jobs.py").write_text(JOBS)
    site.configure({"pipelines.jobs": {"module": "jobs", "source": "kafka"}})
    async with chromium() as browser:
        worker, page = await site.worker(), await browser.new_page(java_script_enabled=False)
        hosts = set()
        page.on("request", lambda request: hosts.add(request.url.partition("/console")[0]))
        await page.goto(f"{worker.url}/console")
        for scene in (
            a_pipeline_is_paused,
            keys_and_lanes_wait,
            a_cause_is_given_up,
            stats_are_read,
        ):
            await scene(Desk(worker, page), shop, site)
        assert hosts == {worker.url}
    await bad_input_changes_nothing(worker)


async def a_pipeline_is_paused(desk, shop, site):  # noqa: F811
    await desk.click("link", "Pause orders")
    await desk.fill("Reason", "a restore")
    await desk.click("button", "Pause")
    await desk.sees("Paused. Handling has stopped on 1 worker")
    await shop.send(["A1"], customer="acme")
    await desk.trace("A1")
    await desk.sees("3 messages", "Queued", "orders is paused by local console: a restore")
    assert await shop.events("calls") == {}

    await desk.click("link", "Overview")
    await desk.sees("by local console: a restore")
    await desk.click("link", "Resume orders")
    await desk.click("button", "Resume")
    await desk.sees("Resumed.")
    await shop.until(A1=LIFE)


async def keys_and_lanes_wait(desk, shop, site):  # noqa: F811
    await desk.click("link", "Overview")
    await desk.click("link", "Pause orders")
    await desk.fill("Only this lane", "bolt")
    await desk.click("button", "Pause")
    await desk.sees("Pause lane bolt of orders", "Paused.")
    await shop.set_faults({"late/paid": "fail", f"{MARKUP}/paid": "fail", "bad/paid": "refuse"})
    await shop.send(["late", MARKUP, "bad"], customer="acme")
    await shop.send(["B1"], customer="bolt")
    await shop.until_second_retry(desk.worker, 2)
    blocked = {"late": ("retry", 2), MARKUP: ("retry", 2), "bad": ("dead_letter", 2)}
    await shop.until_waiting(bolt=("paused_lane", 3), **blocked)

    await desk.click("link", "Waiting")
    await desk.sees("Lane bolt", f"Key {MARKUP} in lane acme", "paid has failed", "paid is refused")
    await desk.click("link", "Key bad")
    await desk.sees("Dead letter", "Turn")
    await desk.main.get_by_role("link", name=re.compile("^bad · ")).last.click()
    await desk.sees("Parked", f"is dead letter {await shop.letter_of('bad')}: paid is refused")

    await desk.click("link", "Waiting")
    await desk.click("button", "Try now key late")
    await desk.sees("1 failed again")
    await shop.set_faults({})
    await desk.click("link", "See what waits now")
    await desk.click("button", "Try now key late")
    await desk.sees("1 done")
    await shop.until(late=LIFE)

    await desk.click("link", "See what waits now")
    await desk.click("link", f"Give up key {MARKUP}")
    await desk.fill("Reason", " ")
    await desk.click("button", "Give up")
    await desk.sees("Give a reason")
    await shop.send([MARKUP], ["refunded"], customer="acme")  # which nobody has confirmed
    await until_equal(lambda: depth_of(shop, MARKUP), 3)
    await desk.fill("Reason", "too late")
    await desk.click("button", "Give up")
    await desk.sees("2 now dead letters")
    letters = [it for it in await site.dead_letters("orders") if it["kind"] == "given_up"]
    assert [(json.loads(it["body"])["event"], it["error"]) for it in letters] == [
        (event, "given up by local console: too late") for event in ("paid", "cancelled")
    ]

    await desk.click("link", "See what waits now")
    await desk.click("link", "Resume lane bolt")
    await desk.click("button", "Resume")
    await shop.until(B1=LIFE)


async def depth_of(shop, key):  # noqa: F811
    return sum(row.depth for row in (await shop.listing()).waiting if row.key == key)


async def a_cause_is_given_up(desk, shop, site):  # noqa: F811
    async def fail(*ids):
        await site.produce(site.topics("jobs").input, [b"%d" % id for id in ids])
        await eventually(lambda: f"Scheduling retry 1 for job {ids[-1]}" in desk.worker.log)

    await fail(101, 102, 103)
    await desk.click("link", "Waiting")
    await desk.sees("3 other retries", "job # failed")
    await desk.click("link", "Give up job # failed")
    await fail(104)
    await desk.fill("Reason", "obsolete")
    await desk.click("button", "Give up")
    await desk.sees("3 now dead letters")
    (listing,) = await shop.ask("waiting", "list", "jobs")
    (cause,) = listing["causes"]
    effects = await shop.ask("waiting", "run", "jobs", "--cause", cause["id"])
    assert effects["outcomes"] == {"done": 1}
    assert sorted(it["body"] for it in await site.dead_letters("jobs")) == ["101", "102", "103"]


async def stats_are_read(desk, shop, site):  # noqa: F811
    await desk.click("link", "Faust stats")
    await desk.sees("Records by topic")
    topic = site.topics("jobs").input
    row = desk.main.get_by_role("row", name=re.compile(rf"^{re.escape(topic)} \d"))
    await expect(row.get_by_role("cell")).to_have_text([topic, "4", "0"])
    assert (await desk.worker.get("/")).json()["Sensor0"]["messages_received_total"] >= 4


async def bad_input_changes_nothing(worker):
    async with visitor(worker) as client:
        for path, form, complaint in [
            ("waiting/run?pipeline=orders", {}, "choose one key"),
            ("waiting/run?pipeline=orders&key=", {}, "choose one key"),
            ("waiting/run?pipeline=nope&all=1", {}, "no pipeline 'nope'"),
            ("waiting/give-up?pipeline=orders&all=1", {"reason": "x"}, "send it again"),
            ("pause?pipeline=jobs", {"lane": "acme"}, "has no lanes"),
            ("pause?pipeline=jobs", {"reason": "x" * 1001}, "limit is 1,000"),
        ]:
            page = await client.post(path, data=form)
            assert (page.status_code, complaint in words(page)) == (400, True), path
        assert "Nothing is handled" not in words(await client.get(""))
