"""A night's repairs in real Chromium, with JavaScript off."""

import re

from playwright.async_api import expect

from tests.console.support import leave_dead_letters, press, tab_to
from tests.support.browser import chromium
from tests.support.waiting import until_equal
from tests.telegrams.support import Broker, arrival

ROWS = "SELECT message_id, body_data->>'aircraft_id' FROM aviation.telegrams ORDER BY 1, 2"
REFUSE = "ALTER TABLE aviation.telegrams ADD CONSTRAINT closed CHECK (message_id NOT LIKE 'TMX%')"

expect.set_options(timeout=20_000)


async def test_an_operator_clears_four_causes_by_keyboard_and_mouse(site):
    async with chromium() as browser, Broker(site) as broker:
        subjects = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
        site.configure({"pipelines.telegrams": subjects | {"retry": {"max_deliver": 1}}})
        worker = await site.worker()
        await site.sql(REFUSE)
        await site.produce(site.topics("telegrams").input, [arrival()])
        mended = b"\n\x01" + arrival("TMQ0002") + b"\x03"
        bodies = [arrival(f"TMX000{number}") for number in range(3)]
        bodies += [mended.replace(b"-RKSI-ZBTJ1604", b""), arrival(flight="CES9"), b"\xfe\xff"]
        await leave_dead_letters(site, bodies, pipeline="telegrams")
        await site.sql("ALTER TABLE aviation.telegrams DROP CONSTRAINT closed")

        page = await browser.new_page(java_script_enabled=False)
        main, complaints, requested = page.get_by_role("main"), [], set()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: requested.add(request.url.partition("/console")[0]))
        await page.goto(f"{worker.url}/console")
        await expect(page.get_by_role("img", name="6 now")).to_be_visible()

        # By keyboard: the largest group, with a dry run first
        await press(page, "link", "6 open dead letters")
        await expect(main).to_contain_text("6 dead letters with 4 causes")
        await press(page, "link", re.compile("^Redrive .*closed"))
        await press(page, "button", "Dry run")
        await expect(main).to_contain_text("3 of 3 dead letters would be redriven")
        await press(page, "link", "Go on to redrive")
        await tab_to(page, page.get_by_label("Reason"))
        await page.keyboard.type("the constraint is gone")
        await tab_to(page, page.get_by_label("Rate"))
        async with page.expect_navigation():
            await page.keyboard.type("1\n")

        async def refreshed():  # without scripts, the page never takes the focus by reloading
            if await (refresh := page.locator("noscript a")).count():
                await refresh.click()
            return await page.get_by_role("status").inner_text()

        await until_equal(refreshed, "All resolved")
        await expect(main).to_contain_text("3 of 3 dead letters redriven")
        await press(page, "link", "See what is open")

        # By mouse: an edit, which keeps the line ends and control characters
        await page.get_by_role("link", name=re.compile("^Unreadable: ARR field")).click()
        await page.get_by_role("table").get_by_role("link").click()
        await expect(page.get_by_role("region", name="Body")).to_contain_text("SOHZCZC")
        await page.get_by_role("link", name="Edit and redrive").click()
        await page.get_by_role("button", name="Preview").click()
        await expect(main).to_contain_text("Still unreadable")
        editor = page.get_by_role("textbox", name="Body")
        await editor.fill((await editor.input_value()).replace("A0132", "A0132-RKSI-ZBTJ1604"))
        await page.get_by_role("button", name="Preview").click()
        await expect(main).to_contain_text("Readable, with the identity TMQ0002")
        await page.get_by_role("button", name="Redrive this body").dblclick()
        await expect(main).to_contain_text("The redrive ended well")
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download the edit").click()
        assert (await (await download.value).path()).read_bytes() == mended
        await main.get_by_role("link", name="Trace").click()
        await expect(main).to_contain_text(re.compile("Dead letter.*Done", re.S), timeout=90_000)

        # A conflict, stored anyway
        await page.get_by_role("link", name="Dead letters", exact=True).click()
        await page.get_by_role("link", name="TMQ0001", exact=True).click()
        await page.get_by_role("button", name="Store anyway").click()
        await expect(main).to_contain_text("The redrive ended well")

        # Noise: discarded, reopened, and discarded for good
        await page.goto(f"{worker.url}/console/dead-letters")
        await page.get_by_role("table").get_by_role("link").click()
        for reason, undo in [("a slip", True), ("line noise", False)]:
            await tab_to(page, page.get_by_label("Reason for discarding"))
            await page.keyboard.type(f"{reason}\n")
            await expect(main).to_contain_text(reason)
            if undo:
                await press(page, "button", "Undo discard")
        await expect(main).to_contain_text(re.compile("a slip.*Reopened.*line noise", re.S))
        await press(page, "link", "Dead letters")
        await expect(main).to_contain_text("No open dead letters")

        stored = [(id, "CCA1234") for id in ("TMQ0001", "TMQ0002", "TMX0000", "TMX0001", "TMX0002")]
        await until_equal(lambda: site.sql(ROWS), sorted([*stored, ("TMQ0001", "CES9")]))
        assert (complaints, requested) == ([], {worker.url})
        await worker.kill()  # or it would create its streams again
