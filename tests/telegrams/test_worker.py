"""Every outcome of a telegram, through a real worker."""

import json
import re
from datetime import UTC, datetime

from tests.support.waiting import eventually, until_equal
from tests.telegrams.support import NOW, Broker, arrival, envelope

TRACE = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "vendor=1"}
IDS = "SELECT message_id FROM aviation.telegrams ORDER BY 1"


def configure(site, broker, **options):
    section = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
    site.configure({"pipelines.telegrams": section | options})


async def settled(worker, **outcomes):
    async def counted():
        return {it: await worker.metric("streamapp_messages_total", outcome=it) for it in outcomes}

    await until_equal(counted, outcomes)


async def test_every_outcome_with_the_default_settings(site):
    """With MemMachine/MemMachine#1147: a NUL must not fail its neighbours' insert."""
    async with Broker(site) as broker:
        configure(site, broker)
        worker = await site.worker()

        # Stored and published
        await broker.send(arrival(), headers={"Nats-Msg-Id": "serial-1", **TRACE})
        await settled(worker, done=1)
        [(headers, document)] = await broker.published()
        time = f"{NOW:%d%H%M}"
        assert headers == {"Nats-Msg-Id": f"TMQ0001|{time}|ARR", **TRACE}
        [(row,)] = await site.sql("SELECT to_json(t) FROM aviation.telegrams t")
        row = json.loads(row)
        assert row["body_data"]["aircraft_id"] == "CCA1234"
        assert (row["status"], row["need_dispatch"], row["dispatched_at"]) == (
            "parsed",
            False,
            None,
        )
        for column, key in [("received_at", "receivedAt"), ("parsed_at", "parsedAt")]:
            assert datetime.fromisoformat(row[column]) == datetime.fromisoformat(document.pop(key))
        assert document == {
            "uuid": row["uuid"],
            "messageId": "TMQ0001",
            "dateTime": time,
            "priorityIndicator": "FF",
            "primaryAddress": "ZBTJZPZX",
            "originator": "ZBACZQZX",
            "originatorDateTime": time,
            "category": "ARR",
            "body": "(ARR-CCA1234/A0132-RKSI-ZBTJ1604)\n",
            "content": arrival().decode(),
            "bodyData": row["body_data"],
            "comments": "nats_msg_id=serial-1",
            "dispatchedAt": "0001-01-01T00:00:00Z",
            "needDispatch": False,
            "parsed": True,
            "status": "parsed",
        }

        broken = arrival("TMQ0004").replace(b"-RKSI-ZBTJ1604", b"")
        await broker.send(
            arrival().replace(b"\r\n", b"\n"),  # a duplicate
            arrival(flight="CES9"),  # a conflict
            *[b"(ARR-CCA1-RKSI-ZBTJ1604)"] * 2,  # no identity, so both are stored
            arrival("TMQ0002") + broken + arrival("TMQ0003"),  # several, poison among them
            arrival("TMQ\0"),
            b"",
        )
        await settled(worker, done=5, duplicate=1, dead=4)
        assert await site.sql(IDS) == [("",), ("",), ("TMQ0001",), ("TMQ0002",), ("TMQ0003",)]
        letters = {
            letter["body"].strip(): letter for letter in await site.dead_letters("telegrams")
        }
        conflict = letters.pop(arrival(flight="CES9").decode().strip())
        assert (conflict["kind"], row["uuid"] in conflict["error"]) == ("conflict", True)
        assert [letter["kind"] for letter in letters.values()] == ["poison"] * 3
        raw = "SELECT status, metadata->>'message_id' FROM aviation.telegrams_raw ORDER BY 1"
        await until_equal(lambda: site.sql(raw), [("body_error", "TMQ0004"), ("header_error", "")])

        # The same pair, and even the same text, a month apart
        for month in (1, 2):
            when = datetime(2026, month, 14, 16, 5, tzinfo=UTC)
            bodies, headers = [arrival("TMQ0005", when=when)], envelope(when).as_headers()
            await site.produce(site.topics("telegrams").input, bodies, headers=headers)
        await settled(worker, done=7)
        published = {document["uuid"] for _, document in await broker.published()}
        assert published == {
            it for (it,) in await site.sql("SELECT uuid::text FROM aviation.telegrams")
        }
        assert len(published) == 7

        # A vanished stream and a vanished schema cost nothing
        await broker.jetstream.delete_stream(await broker.stream_of(broker.output))
        await site.sql("DROP SCHEMA aviation CASCADE;")
        await broker.send(arrival("TMQ0006"))
        await settled(worker, done=8, dead=4, retry=0)
        assert [document["messageId"] for _, document in await broker.published()] == ["TMQ0006"]
        assert await site.sql(IDS) == [("TMQ0006",)]
        assert await worker.stop() == 0
        assert "Traceback" not in worker.log


async def test_every_option_and_a_denied_publish(site, own_stack):
    rights = f'{{publish: {{deny: "{site.name}.json"}}}}'
    users = f"{{user: admin, password: a}}, {{user: worker, password: w, permissions: {rights}}}"
    own_stack.configure("nats", f"authorization {{users: [{users}]}}\nno_auth_user: admin")
    own_stack.up(["nats"])
    login = {"url": own_stack.nats_url, "auth": {"user": "worker", "password": "w"}}
    site.configure({"nats": login, "aftn.validation_enabled": True})
    async with Broker(site, own_stack.nats_url) as broker:
        configure(
            site, broker, on_conflict="skip", key_fields=["originator"], publish_categories=["DEP"]
        )
        worker = await site.worker()
        await broker.send(
            arrival(),
            arrival(originator="ZSSSZPZX"),  # another telegram, by the extended key
            arrival().replace(b"ZBTJ1604", b"ZBTJ1605"),  # a conflict, skipped
            arrival("TMQ0002").replace(b"FF ", b"QD "),  # fails validation
            arrival("TMQ0003").replace(b"ARR", b"DEP").replace(b"RKSI-ZBTJ1604", b"RKSI1604-ZBTJ"),
        )
        await settled(worker, done=2, duplicate=1, dead=1, retry=0)
        # A missing right is an outage, so the departure is stored and waits to be published.
        await eventually(lambda: re.search(f"Holding telegrams.*{broker.output}", worker.log))
        assert await site.sql(IDS) == [("TMQ0001",), ("TMQ0001",), ("TMQ0003",)]
        assert await broker.published() == []
        errors = {it["kind"]: it["error"] for it in await site.dead_letters("telegrams")}
        assert errors.keys() == {"poison"}
        assert "priority_indicator" in errors["poison"]
        raw = "SELECT status FROM aviation.telegrams_raw ORDER BY 1"
        await until_equal(lambda: site.sql(raw), [("aftn_error",)])
        for name, labels in [
            ("caatsm_aftn_validation_errors_total", {"error_type": "priority_indicator"}),
            ("caatsm_failures_total", {"stage": "aftn_validator"}),
        ]:
            assert await worker.metric(name, **labels) == 1, name
        assert await worker.metric("caatsm_publish_failures_total", category="dep") >= 1
        await eventually(lambda: "Skipped duplicate telegram TMQ0001" in worker.log)
