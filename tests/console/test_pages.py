"""The console over HTTP, on real workers."""

import asyncio
import base64
import html
import re
from datetime import UTC, datetime
from html.parser import HTMLParser

from streamapp.records import MAX_BODY, Pause, control_topic, encode
from streamapp.web.console.text import HIDDEN
from tests.console.support import (
    JOBS,
    exported,
    failing,
    field,
    leave_dead_letters,
    until_shown,
    visitor,
    words,
)
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal

MARKUP = "\"'></textarea></title><marquee onstart=x>{{ 7 * 7 }}\x1b[31m\u202e"


def tags(response):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(response.text)
    return found


async def test_text_stays_text_and_bad_input_gets_an_explanation(site):
    site.configure(JOBS)
    worker = await site.worker()
    binary = b"\x01\xff" + MARKUP.encode()
    headers = [(MARKUP, MARKUP.encode())]
    [first] = await leave_dead_letters(site, [failing(MARKUP, MARKUP)], headers=headers)
    [second] = await leave_dead_letters(site, [binary])

    async with visitor(worker) as client:
        pages = [await client.get(it) for it in ("groups", "dead-letters", "redrive")]
        pages += [await client.get("groups", params={"text": MARKUP, "kind": MARKUP})]
        pages += [await client.get("groups", params={"pipeline": MARKUP})]
        for id in (first, second):
            entry = f"dead-letters/{id}"
            pages += [await client.get(it) for it in (entry, f"{entry}/edit")]
            pages += [await client.get("trace", params={"message": id})]
            edit = {"body": MARKUP, "line_end": "LF", "reason": MARKUP}
            pages += [await client.post(f"{entry}/edit", data=edit)]
        pages += [await client.post(f"discard?id={first}", data={"reason": MARKUP})]
        for page in pages:
            assert "&lt;marquee" in page.text, page.url
            assert not tags(page) & {"marquee", "onstart", "script", "style"}, page.url
            assert not re.search(f"(?!\n){HIDDEN}", page.text), page.url
            assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "SOH FF" in words(await client.get(f"dead-letters/{second}"))
        download = await client.get(f"dead-letters/{second}/body")
        assert download.content == binary
        assert download.headers["Content-Type"] == "application/octet-stream"

        for path, status, text in [
            ("groups?since=tuesday", 400, "expected a time such as"),
            ("groups?status=shut", 400, "The status must be one of"),
            ("groups?text=%00%ff&kind=%00&group=%00", 200, "Nothing matches"),
            (f"groups?text={'x' * 201}", 400, "Shorten"),
            ("dead-letters?after=x", 400, "start again from the first page"),
            ("dead-letters/%00", 404, "No such dead letter"),
            (f"dead-letters/{first}/edit", 409, "Only an open dead letter"),
            ("trace?message=1&since=1h&until=2h", 400, "ends before it begins"),
            ("trace?message=absent", 200, "No message was found"),
            ("elsewhere", 404, "No such page"),
        ]:
            page = await client.get(path)
            assert (page.status_code, text in words(page)) == (status, True), words(page)
        edit = f"dead-letters/{second}/edit"
        for path, form, status, text in [
            ("discard", {"reason": " "}, 400, "Give a reason"),
            ("redrive", {"rate": "fast"}, 400, "The rate must be"),
            (edit, {"body": "x" * (MAX_BODY + 1), "line_end": "LF"}, 400, "the limit is"),
            (edit, {"body": "x" * 7 * MAX_BODY}, 413, "too large"),
            ("groups", {}, 405, "own buttons"),
        ]:
            page = await client.post(path, data=form)
            assert (page.status_code, text in words(page)) == (status, True), words(page)
        assert [it["id"] for it in await exported(client)] == [second]


async def test_only_a_previewed_edit_is_sent_and_a_failed_redrive_is_linked(site):
    site.configure(JOBS)
    worker = await site.worker()
    [id] = await leave_dead_letters(site, [b"\xff"])
    async with visitor(worker) as client:
        await client.post(f"redrive?id={id}")
        await until_shown(client, f"dead-letters/{id}", "The redrive failed")
        [sequel] = [it["id"] for it in await exported(client)]
        assert f"/{sequel}" in (await client.get(f"dead-letters/{id}")).text
        assert f"/{id}" in (await client.get(f"dead-letters/{sequel}")).text

        edit = f"dead-letters/{sequel}/edit"
        preview = await client.post(edit, files={"file": ("mended.json", b'{\r\n"id": 1}')})
        assert "Readable , with the identity 1" in words(preview)
        form = {"line_end": "CR LF", "previewed": field(preview, "previewed"), "redrive": ""}
        changed = await client.post(edit, data=form | {"body": '{\r\n"id": 2}'})
        assert "Nothing was sent" in words(changed)
        form |= {"body": '{\r\n"id": 1}', "job": field(preview, "job")}
        for click in await asyncio.gather(*(client.post(edit, data=form) for _ in range(2))):
            assert words(click).count("Redriven by local console, with an edited body") == 1
        await until_shown(client, f"dead-letters/{sequel}", "ended well (done: effect 1)")
        edited = await client.get(f"dead-letters/{sequel}/edited-body")
        assert edited.content == b'{\r\n"id": 1}'
        [entry] = await exported(client, id=sequel)
        assert base64.b64decode(entry["body_base64"]) == b"\xff"

        # An edit that the pipeline passes over needs a tick, and is not called a success.
        [noise] = await leave_dead_letters(site, [b"\xfe"])
        edit, form = f"dead-letters/{noise}/edit", {"body": '{"skip": 1}', "line_end": "LF"}
        preview = await client.post(edit, data=form)
        assert "would be filtered" in words(preview)
        form |= {"previewed": field(preview, "previewed"), "redrive": ""}
        assert "Nothing was sent" in words(await client.post(edit, data=form))
        await client.post(edit, data=form | {"despite": "on"})
        await until_shown(client, f"dead-letters/{noise}", "The redrive was filtered")
        listed = await client.get("dead-letters", params={"id": noise})
        assert ("badge good" in listed.text, "Filtered" in words(listed)) == (False, True)

        [bug] = await leave_dead_letters(site, [b'{"no": "id"}'])
        page = words(await client.get(f"dead-letters/{bug}"))
        assert re.search("Traceback .*pipelines.py.*KeyError: 'id'", page)
    assert await site.sql("SELECT id FROM effects") == [("1",)]


async def test_either_worker_shows_the_cluster_and_can_stop_the_others_job(site):
    site.configure(JOBS)
    one, other = await asyncio.gather(site.worker(), site.worker())
    ids = await leave_dead_letters(site, [failing(n, f"order {n} is locked") for n in range(60)])
    async with visitor(one) as here, visitor(other) as there:
        await until_shown(here, "", f"{other.url.removeprefix('http://')}")
        assert "60 order # is locked" in words(await there.get("groups"))
        first = await here.get("dead-letters")
        older = html.unescape(re.search('rel="next" href="/console/([^"]+)"', first.text)[1])
        listed = first.text + (await there.get(older)).text
        assert sorted(re.findall(r'href="/console/dead-letters/([\w-]+)"', listed)) == sorted(ids)

        rehearsal = await here.post("redrive", data={"dry_run": ""})
        await until_shown(there, rehearsal.url.path[8:], "60 of 60 dead letters would be redriven")
        assert len(await site.records(site.topics("jobs").dead_letters)) == 60

        job = (await here.post("redrive", data={"rate": "0.01"})).url.path[8:]
        await until_shown(there, job, "1 of 60 dead letters redriven")
        assert "Stopped by local console" in words(await there.post(f"{job}/stop"))
        assert len(await exported(here)) == 59

        job = (await there.post("redrive")).url.path[8:]
        await until_shown(here, job, "59 of 59 dead letters redriven")
        await until_equal(lambda: site.count("effects"), 60)
        await until_shown(here, "groups", "No open dead letters")

        pause = encode(Pause(paused=True, by="ana", at=datetime.now(UTC), reason="a restore"))
        await site.produce(control_topic(site.name), [pause], key=b"pause/jobs")
        await until_shown(here, "", "by ana: a restore")
        await site.produce(site.topics("jobs").input, [b'{"id": "a"}'] * 3)
        await until_shown(there, "", "Lag 3")
        await other.stop()
        await until_shown(here, "", "1 worker")


async def test_without_kafka_dead_letters_can_still_be_read(site):
    site.configure(JOBS)
    healthy = await site.worker()
    [id] = await leave_dead_letters(site, [failing(1, "refused")])
    await healthy.kill()
    with Proxy(site.stack.kafka_brokers[0]) as kafka:
        kafka.refuse()
        worker = site.launch(STREAMAPP_KAFKA__BROKERS=kafka.url)
        await eventually(lambda: worker.status("/livez"))
        async with visitor(worker) as client:
            await until_shown(client, "", "Open dead letters 1")
            for path in ("groups", f"dead-letters/{id}", "export"):
                page = await client.get(path)
                assert (page.status_code, "refused" in page.text) == (200, True)
            page = await client.post("redrive")
            assert (page.status_code, "Kafka is unavailable" in page.text) == (503, True)


async def test_it_says_what_is_down_and_shows_the_rest(site):
    with Proxy(site.postgres_url) as postgres:
        site.configure(JOBS | {"postgres.url": postgres.url})
        worker = await site.worker()
        await leave_dead_letters(site, [failing(1, "refused")])
        async with visitor(worker) as client:
            postgres.refuse()
            await site.produce(site.topics("jobs").input, [b'{"id": 2}'])
            for text in ("jobs On hold", "PostgreSQL has been down since", "Lag 1"):
                await until_shown(client, "", text)
            for path in ("groups", "dead-letters", "dead-letters/a", "export", "redrive"):
                page = await client.get(path)
                assert (page.status_code, "Nothing is lost" in page.text) == (503, True)
            await until_shown(client, (await client.post("redrive")).url, "safe to run again")
            assert "PermanentError: refused" in words(await client.get("trace?message=1"))

            assert "jobs is on hold: postgres" in words(await client.get("trace?message=2"))

            postgres.heal()
            await until_shown(client, "groups", "1 dead letter with 1 cause")
            postgres.swallow()
            overview, groups = await asyncio.gather(client.get(""), client.get("groups"))
            assert (overview.status_code, groups.status_code) == (200, 503)


async def test_it_helps_with_kafka_down_and_no_postgres_configured(site):
    (site.directory / "bare.py").write_text(
        "from streamapp import Pipeline\n"
        "bare = Pipeline('bare')\n"
        "@bare.handler\n"
        "async def work(message): pass\n"
    )
    with Proxy(site.stack.kafka_brokers[0]) as kafka:
        kafka.refuse()
        site.config.write_text(f'kafka.brokers = ["{kafka.url}"]\npipelines.bare.module = "bare"\n')
        worker = site.launch()
        await eventually(lambda: worker.status("/livez"))
        async with visitor(worker) as client:
            await until_shown(client, "", "Kafka has been down since")
            overview = await client.get("")
            assert overview.status_code == 200
            for text in ("or earlier", "set postgres.url", "kafka down", "1 worker known"):
                assert text in words(overview)
            for path, text in [("groups", "set postgres.url"), ("trace?message=1", "need Kafka")]:
                page = await client.get(path)
                assert (page.status_code, text in words(page)) == (503, True)
