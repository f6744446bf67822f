import json
import shutil

from tests.support.proxy import Proxy
from tests.support.waiting import eventually, until_equal


async def down(worker):
    """The dependencies that readiness blames. Liveness must not mind."""
    assert await worker.status("/livez") == 200
    reply = await worker.get("/readyz")
    found = reply.json()["dependencies"]
    assert found.keys() == {"kafka", "postgres", "dashboard", "desk", "nats", "rabbitmq"}
    names = {name for name, it in found.items() if it["status"] != "ok"}
    for name in names:
        assert reply.status_code == 503
        assert any(reason.startswith(f"{name}: ") for reason in reply.json()["reasons"])
    return names


async def test_readiness_names_each_dependency_from_the_start_on(site, telegrams, alarms):
    stack = site.stack
    with (
        Proxy(site.postgres_url) as postgres,
        Proxy(stack.nats_url) as nats,
        Proxy(stack.rabbitmq_url) as rabbitmq,
    ):
        site.configure(
            {"postgres.url": postgres.url, "nats.url": nats.url, "rabbitmq.url": rabbitmq.url}
        )
        outages = {
            postgres: {"postgres", "dashboard", "desk"},
            nats: {"nats"},
            rabbitmq: {"rabbitmq"},
        }
        for proxy in outages:
            proxy.refuse()
        worker = site.launch(STREAMAPP_BUILD_REV="abc123", STREAMAPP_BUILD_TIME="2026-04-02")
        await until_equal(lambda: worker.status("/livez"), 200)
        await until_equal(lambda: down(worker), set().union(*outages.values()))
        build = (await worker.get("/livez")).json()["build"]
        assert (build["rev"], build["built_at"]) == ("abc123", "2026-04-02")
        assert await worker.metric("streamapp_build_info", rev="abc123") == 1
        assert await worker.metric("streamapp_ready") == 0
        assert await worker.status("/healthz") == 503
        for proxy in outages:
            proxy.heal()
        await worker.ready()
        assert await worker.metric("streamapp_ready") == 1

        for proxy, name, pipeline in [
            (nats, "nats", "telegrams"),
            (rabbitmq, "rabbitmq", "alarms"),
        ]:

            def bridge_up(pipeline=pipeline):
                return worker.metric("streamapp_bridge_up", pipeline=pipeline)

            await until_equal(bridge_up, 1)
            proxy.refuse()
            await until_equal(lambda: down(worker), {name})
            await until_equal(bridge_up, 0)
            assert await worker.metric("streamapp_dependency_up", dependency=name) == 0
            assert await worker.metric("streamapp_bridge_errors_total", pipeline=pipeline)
            proxy.heal()
            await worker.ready()


async def test_probes_answer_while_a_table_is_restored(site):
    site.configure({"pipelines.jobs.module": "tests.monitoring.slow_recovery"})
    jobs = [json.dumps({"id": number}).encode() for number in range(20)]
    worker = await site.worker()
    await site.produce(site.topics("jobs").input, jobs)
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="done"), 20)
    await worker.stop()
    shutil.rmtree(site.directory / site.settings.worker.data_dir)

    await site.produce(site.topics("jobs").input, jobs[:3])
    worker = site.launch()
    await until_equal(lambda: worker.status("/livez"), 200)
    await until_equal(lambda: worker.metric("streamapp_table_recovery_remaining"), 20)
    await eventually(lambda: worker.metric("streamapp_oldest_waiting_seconds"))
    assert await worker.metric("streamapp_lag_messages") == 3
    ready = await worker.get("/readyz")
    assert (ready.status_code, ready.json()["reasons"]) == (503, ["jobs is recovering its table"])
    assert await worker.status("/livez") == 200

    (site.directory / "go-on").touch()
    await worker.ready()
    await until_equal(lambda: worker.metric("streamapp_messages_total", outcome="duplicate"), 3)
    assert await worker.metric("streamapp_table_recovery_remaining") == 0
    assert await worker.metric("streamapp_table_keys") >= 20
