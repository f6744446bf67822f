"""A visitor without a browser, and dead letters for them to find."""

import html
import json
import re

import httpx
from playwright.async_api import expect

from tests.support.waiting import eventually, until_equal

JOBS = {"pipelines.jobs": {"module": "tests.support.pipelines", "source": "kafka"}}
_OFF_SCREEN = """() => [...document.querySelectorAll('main :is(a, button, input, select, .badge)')]
    .filter(it => it.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(it => it.outerHTML)"""


def visitor(worker, **options):
    """Sends what a browser sends from the console's own pages."""
    return httpx.AsyncClient(
        base_url=f"{worker.url}/console",
        headers={"Origin": worker.url, **options.pop("headers", {})},
        follow_redirects=True,
        trust_env=False,
        verify=False,
        timeout=30,
        **options,
    )


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def field(response, name):
    return re.search(f'name="{name}" value="([^"]*)"', response.text)[1]


def failing(id, error):
    return json.dumps({"id": id, "permanent": error}).encode()


async def leave_dead_letters(site, bodies, *, pipeline="jobs", **details):
    """Return their ids, once the index has them."""
    before = len(await site.dead_letters(pipeline))
    await site.produce(site.topics(pipeline).input, bodies, **details)

    async def written():
        letters = (await site.dead_letters(pipeline))[before:]
        return len(letters) == len(bodies) and [it["id"] for it in letters]

    ids = await eventually(written)
    await eventually(site.indexed)
    indexed = "SELECT count(*) FROM streamapp.dlq_entries WHERE id = ANY($1)"
    await until_equal(lambda: site.sql(indexed, ids), [(len(ids),)])
    return ids


async def until_shown(client, path, text):
    async def page():
        shown = words(await client.get(path))
        return text if text in shown else shown

    await until_equal(page, text, timeout=30)


async def exported(client, **terms):
    response = await client.get("export", params=terms)
    return [json.loads(line) for line in response.content.splitlines()]


async def tab_to(page, control):
    """Reach a control with the Tab key alone."""
    await expect(control).to_be_visible()
    for _ in range(60):
        if await control.and_(page.locator(":focus")).count():
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {control}")


async def press(page, role, name):
    await tab_to(page, page.get_by_role(role, name=name).first)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")


async def fits_a_phone(page):
    """Nothing needs scrolling sideways to be reached."""
    size = page.viewport_size
    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.evaluate(_OFF_SCREEN) == []
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await page.set_viewport_size(size)
