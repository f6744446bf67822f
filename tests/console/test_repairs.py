"""What can go wrong in a repair, in real Chromium. One worker serves all the scenes."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from tests.console.support import exported, fits_a_phone, leave_dead_letters, press, tab_to, visitor
from tests.isolation.support import Shop
from tests.support.browser import chromium
from tests.support.waiting import until_equal
from tests.telegrams.support import NOW, Broker, arrival

DESKTOP = {"width": 1280, "height": 800}

expect.set_options(timeout=20_000)


class Operator:
    def __init__(self, site, shop, worker, page):
        self.site, self.shop, self.worker, self.page = site, shop, worker, page
        self.main = page.get_by_role("main")

    async def visit(self, path):
        await self.page.goto(f"{self.worker.url}/console/{path}")

    async def click(self, name, role="button"):
        async with self.page.expect_navigation():
            await self.main.get_by_role(role, name=name, exact=True).first.click()

    async def sees(self, *texts):
        for text in texts:
            await expect(self.main).to_contain_text(text, use_inner_text=True)
        await fits_a_phone(self.page)

    async def orders(self, status):
        async with visitor(self.worker) as client:
            lines = await exported(client, pipeline="orders", status=status)
        return sorted(line["identity"][0].partition("/")[0] for line in lines)

    async def fail_orders(self, *keys):
        before = await self.orders("open")
        await self.shop.send(keys, ["paid"])
        await until_equal(lambda: self.orders("open"), sorted([*before, *keys]))


@pytest.mark.long
async def test_repairs_cover_what_was_meant_and_say_how_they_ended(site):
    shop = Shop(site)
    shop.configure(ordering="strict")
    async with chromium() as browser, Broker(site) as broker:
        subjects = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
        site.configure({"pipelines.telegrams": subjects})
        worker = await site.worker()
        try:
            await shop.set_faults({"paid": "refuse"})
            page = await browser.new_page(viewport=DESKTOP)
            faults, hosts = [], set()
            page.on("pageerror", faults.append)
            page.on("request", lambda request: hosts.add(request.url.partition("/console")[0]))
            operator = Operator(site, shop, worker, page)
            for scene in (
                a_discard_covers_what_was_counted,
                ticked_entries_fail_again,
                a_running_job_keeps_the_focus,
                a_dead_letter_counts_those_behind_it,
                a_conflict_is_compared_and_an_edit_reviewed,
                an_edit_is_never_lost,
            ):
                await scene(operator)
            assert (faults, hosts) == ([], {worker.url})
        finally:
            await worker.kill()  # or it would create its streams again
            await shop.kafka.close()


async def a_discard_covers_what_was_counted(operator):
    page, tomorrow = operator.page, f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%d}"
    await operator.fail_orders("o1", "o12")
    await operator.visit("groups")
    await page.get_by_label("Since").fill("1 hour")
    await page.get_by_label("Until").fill("teatime")
    await page.get_by_label("Kind").select_option("permanent")
    await operator.click("Filter")
    await expect(page.get_by_label("Until")).to_have_accessible_description(re.compile("teatime"))
    await expect(page.get_by_label("Since")).to_have_value("1 hour")
    await fits_a_phone(page)

    await page.get_by_label("Until").fill(tomorrow)
    await operator.click("Filter")
    await operator.sees("2 dead letters with 1 cause", f" UTC until {tomorrow} 23:59:59")
    await operator.click("Discard all", "link")
    await operator.click("Cancel", "link")
    await expect(page.get_by_label("Until")).to_have_value(tomorrow)

    await operator.click("Discard all", "link")
    await operator.fail_orders("o2", "o3", "o4")
    await page.get_by_label("Reason").fill("test orders")
    await operator.click("Dry run")
    await operator.click("Go on to discard", "link")
    await operator.sees("Discard 2 dead letters?", "will go on without them")
    await operator.click("Discard 2")
    await operator.click("See what became of them", "link")
    await operator.sees(re.compile(r"Discarded by local console \d+ s ago: test orders"), '"o12"')
    assert await operator.orders("discarded") == ["o1", "o12"]

    await operator.visit("dead-letters?status=all")
    await page.get_by_role("textbox").first.fill("o1")
    await operator.click("Filter")
    await expect(page.get_by_role("table").get_by_role("link")).to_have_text(["o1/paid"])


async def ticked_entries_fail_again(operator):
    await operator.visit("dead-letters")
    await operator.click("Discard ticked")
    await operator.sees("Nothing was ticked", "Blocks its key")
    ticks = operator.page.get_by_role("row").filter(has_text=re.compile("o[23]/paid"))
    for tick in await ticks.get_by_role("checkbox").all():
        await tab_to(operator.page, tick)
        await operator.page.keyboard.press("Space")
    await press(operator.page, "button", "Redrive ticked")
    await press(operator.page, "button", "Redrive 2")
    await operator.sees(
        "All failed again", re.compile(r"Resolved\s+0\s+Failed again\s+2\s+Still on their way\s+0")
    )
    await operator.click("See what became of them", "link")
    await operator.sees("2 dead letters of one job")
    assert await operator.orders("failed_again") == ["o2", "o3"]


async def a_running_job_keeps_the_focus(operator):
    page = operator.page
    await operator.visit("redrive")
    await page.get_by_label("Rate").fill("slowly")
    await operator.click("Redrive 3")
    await expect(page.get_by_label("Rate")).to_have_accessible_description(re.compile("above 0"))
    await page.get_by_label("Rate").fill("0.01")
    await operator.click("Redrive 3")
    stop = page.get_by_role("button", name="Stop the redrive")
    await tab_to(page, stop)
    for _ in range(2):  # the first has been shown once the second is asked for
        await page.wait_for_event("requestfinished")
    await operator.sees("1 of 3 dead letters redriven")
    await expect(stop).to_be_focused()
    await page.keyboard.press("Enter")
    await operator.sees("Stopped by local console")


async def a_dead_letter_counts_those_behind_it(operator):
    await operator.fail_orders("deep")
    id, sent = await operator.shop.letter_of("deep"), 0
    for count in (2, 230):  # more than one answer lists
        await operator.shop.send(["deep"], [f"event {number}" for number in range(sent, count)])
        await operator.shop.until_parked(messages=(sent := count))
        await operator.visit(f"dead-letters/{id}")
        await operator.sees(f"It blocks the key deep. {count} messages wait behind it")
    assert "230 messages wait behind it" in (await operator.site.cli("dlq", "show", id)).stdout
    await operator.click("See what waits", "link")
    await expect(operator.page.get_by_label("Order key")).to_have_value("deep")


async def a_conflict_is_compared_and_an_edit_reviewed(operator):
    site, page = operator.site, operator.page
    await site.sql(  # as go-caatsm stores one: with no key, and other line ends
        "INSERT INTO aviation.telegrams (uuid, message_id, date_time, content, received_at) "
        "VALUES (gen_random_uuid(), 'TMQ0001', $1, $2, $3)",
        f"{NOW:%d%H%M}",
        arrival().decode().replace("\r", ""),
        NOW,
    )
    [id] = await leave_dead_letters(site, [arrival(flight="CES9")], pipeline="telegrams")
    await operator.visit(f"dead-letters/{id}")
    for side, word in [("Stored", "CCA1234"), ("This one", "CES9")]:
        await expect(page.get_by_role("region", name=side).locator("mark")).to_have_text([word])
    await expect(operator.main.get_by_role("button").first).to_have_text("Store anyway")
    await fits_a_phone(page)
    assert re.search(r"\(ARR-CCA1234/.*\n {7}\^{7}\n", (await site.cli("dlq", "show", id)).stdout)

    await operator.click("Edit and redrive", "link")
    editor = page.get_by_role("textbox", name="Body")
    await editor.fill((await editor.input_value()).replace("(ARR-", "(ARX-"))
    await operator.click("Preview")
    await operator.sees("no longer finds telegram.category", "order key changes from CES9")
    await expect(page.locator(".good")).to_have_count(0)
    await expect(page.get_by_label("in spite of the warnings")).to_have_attribute("required", "")

    await operator.visit("groups?pipeline=telegrams")
    await page.get_by_role("link", name=re.compile("^Store anyway")).click()
    await operator.click("Dry run")
    await operator.click("Go on to redrive", "link")
    await expect(page.get_by_label("Store conflicts anyway")).to_be_checked()
    await operator.click("Redrive 1")
    await operator.sees("All resolved")


async def an_edit_is_never_lost(operator):
    site, page = operator.site, operator.page
    broken = arrival("TMQ0114", "CCA777").replace(b"1604", b"16X4")
    [id] = await leave_dead_letters(site, [broken], pipeline="telegrams")
    await operator.visit("groups?about=TMQ0114")
    await operator.sees("such as ZSPD1020", "Latest: TMQ0114 ZCZC TMQ0114")
    await operator.visit(f"dead-letters/{id}/edit")
    editor = page.get_by_role("textbox", name="Body")
    mended = (await editor.input_value()).replace("16X4", "1604")
    await editor.fill(mended)
    await operator.click("Preview")
    await operator.click("Cancel", "link")
    for _ in range(2):  # to the preview, and to the first form
        await page.go_back()
        await expect(editor).to_have_value(mended)
    await operator.click("Preview")

    async with visitor(operator.worker) as colleague:
        await colleague.post(f"discard?id={id}", data={"reason": "noise"})
    await page.get_by_label("What you changed").fill("a slip in the time")
    await page.keyboard.press("Enter")
    await operator.sees("Nothing was sent", re.compile("Discarded by local console .*: noise"))
    await expect(editor).to_have_value(mended)
    await page.get_by_label("What you changed").press("Enter")
    await operator.sees("The redrive ended well", "a slip in the time")
    query = "SELECT category FROM aviation.telegrams WHERE message_id = 'TMQ0114'"
    assert await site.sql(query) == [("ARR",)]
