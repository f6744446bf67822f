"""The switch from go-caatsm, on servers laid out as it leaves them. It does not run itself."""

import json
from datetime import timedelta
from pathlib import Path

from nats.js.api import ConsumerConfig

from tests.support.proxy import Proxy
from tests.support.waiting import until_equal
from tests.telegrams.support import NOW, Broker, arrival

CONFIG = """
[nats]
url = "{nats}"
stream = "{name}"
[nats.consumer_rules]
max_deliver = 5
backoff = ["100ms"]
[subscription]
topic = "{name}.serial"
[publisher]
topic = "{name}.json"
[dlq]
enabled = true
subject = "{name}.dlq"
[app]
batch_size = 50
[telemetry]
enabled = false

[kafka]
brokers = {brokers}
prefix = "{name}"
partitions = 2
"""
LAYOUT = """
SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns
WHERE table_schema = 'aviation' AND table_name <> 'streamapp_keys'
UNION SELECT tablename, indexname, indexdef, '' FROM pg_indexes
WHERE schemaname = 'aviation' AND tablename <> 'streamapp_keys' ORDER BY 1, 2
"""
DEAD_LETTER_FIELDS = {"transport_msg_id", "subject", "stream", "consumer", "nats_sequence"}
DEAD_LETTER_FIELDS |= {"deliveries", "error", "received_at", "body", "reply", "headers"}


async def store_as_caatsm(site, body, received=NOW):
    [(uuid,)] = await site.sql(
        """
        WITH key AS (INSERT INTO aviation.telegram_keys VALUES ($1, $2))
        INSERT INTO aviation.telegrams (uuid, message_id, date_time, category, content, received_at)
        VALUES (gen_random_uuid(), $1, $2, 'ARR', $3, $4) RETURNING uuid::text
        """,
        *body.decode().split()[1:3],
        body.decode(),
        received,
    )
    return uuid


async def test_a_worker_continues_where_go_caatsm_stopped(site):
    name, consumer = site.name, "telegram-consumer"
    await site.sql(Path(__file__).with_name("caatsm_schema.sql").read_text())
    layout = await site.sql(LAYOUT)
    brokers = json.dumps(site.stack.kafka_brokers)
    site.config.write_text(CONFIG.format(nats=site.stack.nats_url, name=name, brokers=brokers))

    async with Broker(site) as broker:
        subjects = [broker.input, broker.output, f"{name}.dlq"]
        await broker.jetstream.add_stream(
            name=name, subjects=subjects, retention="workqueue", max_msgs=100_000, max_age=86400
        )
        rules = ConsumerConfig(max_deliver=5, ack_wait=1)
        pulling = await broker.jetstream.pull_subscribe(broker.input, consumer, name, rules)

        # A rehearsal migrates, and go-caatsm goes on afterwards.
        site.environment["CAATSM_POSTGRES_URL"] = site.postgres_url
        assert "--max-deliver=-1" in (await site.cli("check", expect=1)).stdout
        await site.cli("provision")
        await store_as_caatsm(site, arrival("TMQ0004"), NOW - timedelta(days=31))
        await broker.send(*(arrival(f"TMQ000{number}") for number in range(1, 5)))
        finished, stored, _taken = await pulling.fetch(3)
        await store_as_caatsm(site, finished.data)
        await finished.ack_sync()
        unpublished = await store_as_caatsm(site, stored.data)
        await pulling.unsubscribe()
        before = await site.sql("SELECT * FROM aviation.telegrams")

        estimate = arrival("TMQ0005").split(b"(")[0] + b"(EST-CCA1-ZBAA-DALIM/1604S0950-ZSPD)\nNNNN"
        await broker.send(estimate, arrival("TMQ0001", "CES9"), b"HELLO")
        with Proxy(site.postgres_url) as proxy:
            worker = await site.worker(CAATSM_POSTGRES_URL=proxy.url)

            async def metric(series, **labels):
                return await worker.metric(
                    f"caatsm_{series}", stream=name, consumer=consumer, **labels
                )

            async def results():
                return [await metric("messages_total", result=it) for it in ("ok", "fail")]

            await until_equal(results, [4, 2])
            rows = await site.sql("SELECT * FROM aviation.telegrams")
            added = sorted(row[1] for row in rows if row not in before)
            assert (added, len(rows)) == (["TMQ0003", "TMQ0004", "TMQ0005"], len(before) + 3)
            published = {it["messageId"]: (headers, it) for headers, it in await broker.published()}
            assert sorted(published) == ["TMQ0002", "TMQ0003", "TMQ0004"]
            headers, document = published["TMQ0002"]
            assert headers["Nats-Msg-Id"] == f"TMQ0002|{NOW:%d%H%M}|ARR"
            assert document["uuid"] == unpublished

            async def copies():
                return {it["nats_sequence"]: it for _, it in await broker.published(subjects[2])}

            async def copied():
                return sorted(await copies())

            await until_equal(copied, [6, 7])
            poison = (await copies())[7]
            assert poison.keys() >= DEAD_LETTER_FIELDS
            assert (poison["subject"], poison["stream"]) == (broker.input, name)
            assert (poison["consumer"], poison["deliveries"], poison["body"]) == (
                consumer,
                1,
                "HELLO",
            )

            for series, value in [
                ("dlq_messages_total", 2),
                ("dlq_publish_failures_total", 0),
                ("retries_total", 0),
                ("consumer_healthy", 1),
                ("nats_consumer_pending_messages", 0),
            ]:
                await until_equal(lambda series=series: metric(series), value)
            assert await metric("handle_latency_seconds_count") > 0
            assert await worker.metric("caatsm_processed_total", category="est") == 1
            assert await worker.metric("caatsm_parse_latency_seconds_count") == 5

            # A failure that is no outage is retried.
            await site.sql(
                "ALTER TABLE aviation.telegrams ADD CONSTRAINT no CHECK (false) NOT VALID;"
            )
            await broker.send(arrival("TMQ0006"))
            await until_equal(results, [4, 7])
            assert await metric("retries_total", reason="processor_error") == 4
            assert await worker.metric("caatsm_db_queries_total", result="error") == 5
            await site.sql("ALTER TABLE aviation.telegrams DROP CONSTRAINT no;")

            live, ready = [(await worker.get(path)).json() for path in ("/livez", "/healthz")]
            assert live["status"] == ready["status"] == "ok"
            assert live["build"].keys() == ready["build"].keys() == {"version", "rev", "built_at"}
            assert ready["dependencies"]["postgres"].keys() == {"status", "latency_ms"}
            assert ready["dependencies"]["nats"]["status"] == "ok"

            # In an outage, what waits in Kafka counts as pending.
            proxy.refuse()
            await broker.send(arrival("TMQ0007"), arrival("TMQ0008"))
            await until_equal(lambda: worker.metric("streamapp_lag_messages"), 2)
            await until_equal(lambda: metric("nats_consumer_pending_messages"), 2)
            await until_equal(lambda: worker.status("/readyz"), 503)
            unready = (await worker.get("/readyz")).json()
            assert unready["status"] == "error"
            assert unready["dependencies"]["postgres"]["status"] != "ok"
            proxy.heal()
            await until_equal(results, [6, 7])
            assert await worker.stop() == 0

        events = [json.loads(line) for line in worker.log.splitlines()]
        warnings = [event["message"] for event in events if event["level"] == "WARNING"]
        for words in ("no effect: app.batch_size.", "--max-deliver=-1", "--discard=new"):
            assert sum(words in warning for warning in warnings) == 1, words

        # Going back: go-caatsm finds its tables and its consumer as it left them.
        assert await site.sql(LAYOUT) == layout
        info = await broker.jetstream.consumer_info(name, consumer)
        assert (info.config.max_deliver, info.num_pending, info.num_ack_pending) == (5, 0, 0)
        await store_as_caatsm(site, arrival("TMQ0009"))
