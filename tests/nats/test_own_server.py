"""What needs a server set up as in production: quotas, leaf nodes, imports and changing rights."""

import contextlib

import pytest

from streamapp import DependencyDown, PermanentError, SetupError
from streamapp.bridges.nats import base, jetstream, pulling
from streamapp.connections.nats import output as outputs
from streamapp.errors import Unavailable
from streamapp.stack import Stack
from tests.nats.conftest import ACK, LOOK, PULL
from tests.nats.rig import Rig, details, numbered, provision, trouble
from tests.support.reloading import reload_nats
from tests.support.waiting import eventually, until_equal

BODY = b"x" * 10_000


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(pulling, "EXPIRY", 0.1)
    monkeypatch.setattr(pulling, "_GRACE", 0.3)
    monkeypatch.setattr(jetstream, "_LOOK_INTERVAL", 0.1)
    monkeypatch.setattr(base, "FIRST_DELAY", 0.1)
    monkeypatch.setattr(base, "LONGEST_DELAY", 0.2)


@pytest.fixture
async def serve(site, own_stack):
    """Starts a server with this configuration, and gives a rig on it."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(configuration):
            own_stack.configure("nats", configuration)
            own_stack.up(["nats"])
            return await exits.enter_async_context(Rig(site, own_stack.nats_url))

        yield start


def account(limits="enabled", may_publish='">"', *, others=""):
    """The tests are its admin, and the pipeline may log in as its worker."""
    worker = f"{{user: worker, password: secret, permissions: {{publish: [{may_publish}]}}}}"
    users = f"[{{user: admin, password: secret}}, {worker}]"
    return f"accounts {{A {{jetstream: {limits}, users: {users}}}}}\nno_auth_user: admin\n{others}"


async def troubled(bridge, cause):
    """Another cause may come first: during a reload, NATS can say that JetStream is off."""

    async def named():
        said = await trouble(bridge)
        return cause if cause in said else said

    await until_equal(named, cause)


async def fill(output, *, ids):
    with pytest.raises(Unavailable, match="resource limits exceeded for account"):
        for number in range(100):
            await output.send(BODY, headers={"Nats-Msg-Id": str(number)} if ids else {})


@pytest.mark.parametrize("storage", ["file", "memory"])
async def test_a_full_quota_is_an_outage_but_a_message_above_it_is_at_fault(serve, storage):
    rig = await serve(account("{max_file: 100000, max_mem: 100000}"))
    await rig.add_stream("OUT", ["feed.out"], storage=storage)
    await fill(output := rig.output(), ids=False)
    assert f"{storage} quota is full" in await trouble(output)

    await rig.js.purge_stream("OUT")
    assert await trouble(output) == ""
    with pytest.raises(PermanentError, match="whole quota"):
        await output.send(BODY * 11)
    assert await trouble(output) == ""


@pytest.mark.parametrize("ids", [True, False])
async def test_a_user_who_may_not_see_the_quota_still_fails_the_check(serve, ids, monkeypatch):
    monkeypatch.setattr(outputs, "_DOUBT", 3600)
    rig = await serve(account("{max_file: 100000}", f'{LOOK}, "feed.out"'))
    await rig.add_stream("OUT", ["feed.out"])
    rig.log_in("worker")
    await fill(output := rig.output(), ids=ids)
    assert "resource limits exceeded" in await trouble(output)

    await rig.js.purge_stream("OUT")
    monkeypatch.setattr(outputs, "_DOUBT", 0)
    assert await trouble(output) == ""
    assert len(await rig.stored("OUT")) == ids


async def test_a_full_server_is_an_outage(serve):
    rig = await serve('jetstream {store_dir: "data", max_file_store: 100000}')
    await provision(output := rig.output())
    with pytest.raises(Unavailable):
        for number in range(100):
            await output.send(BODY, headers={"Nats-Msg-Id": str(number)})
    assert await trouble(output)


@pytest.mark.parametrize(
    ("limits", "setting", "value"),
    [
        ("{max_ack_pending: 500}", "nats.consumer_rules.max_ack_pending", 500),
        ("{max_bytes_required: true}", "nats.stream_limits.max_bytes", 10**6),
    ],
)
async def test_a_refused_value_is_traced_to_its_setting(serve, limits, setting, value):
    rig = await serve(account(limits))
    with pytest.raises(SetupError, match=f"Set {setting} to") as refusal:
        await provision(rig.bridge())
    assert "`nats " not in str(refusal.value)

    rig.site.configure({setting: value})
    await provision(rig.bridge())


async def test_a_right_to_pull_that_is_taken_away_fails_the_check(serve, own_stack):
    rig = await serve(account(may_publish=f"{LOOK}, {PULL}, {ACK}"))
    await provision(rig.bridge())
    rig.log_in("worker")
    bridge = await rig.start()
    await reload_nats(own_stack, PULL, '"nothing"')
    await troubled(bridge, "may not publish to $JS.API.CONSUMER.MSG")


@pytest.mark.parametrize("form", ["older", "newer"])
async def test_denied_acknowledgements_stop_the_bridge_until_allowed(rig, serve, own_stack, form):
    older, newer = ACK.split(", ")
    flags = ""
    if form == "newer":
        rig.needs_server(2, 14)
        flags = "feature_flags {js_ack_fc_v2: true}"
    allowed = older if form == "newer" else newer
    rig = await serve(account(may_publish=f"{LOOK}, {PULL}, {allowed}", others=flags))
    rig.site.configure({"nats.consumer_rules.ack_wait": "500ms"})
    await provision(rig.bridge())
    rig.log_in("worker")
    bridge = await rig.start()
    assert ("js_ack_fc_v2" in await details(bridge, "warning")) == (form == "newer")
    await rig.publish([b"1"])

    assert "may not acknowledge" in await eventually(lambda: trouble(bridge))
    deliveries = (await rig.consumer())["delivered"]["consumer_seq"]
    errors = rig.metric("bridge_errors_total")
    await eventually(lambda: rig.metric("bridge_errors_total") > errors + 7)
    assert (await rig.consumer())["delivered"]["consumer_seq"] == deliveries

    await reload_nats(own_stack, allowed, ACK)
    await rig.settled()
    await until_equal(lambda: trouble(bridge), "")


@pytest.fixture
async def hub(serve, own_stack):
    listener = f'leafnodes {{listen: "127.0.0.1:{own_stack.port("leaves")}"}}'
    return await serve(f'jetstream {{store_dir: "data", domain: hub}}\n{listener}')


@contextlib.contextmanager
def leaf_of(hub, own_stack, configuration):
    remote = f'{{url: "nats://127.0.0.1:{own_stack.port("leaves")}"}}'
    with_hub = f"{configuration}\nleafnodes {{remotes: [{remote}]}}"
    leaf = Stack(own_stack.directory / "leaf", ["nats"])
    leaf.configure("nats", with_hub)
    with leaf:
        hub.site.configure({"nats.url": leaf.nats_url})
        yield


@pytest.mark.parametrize(
    "configuration", ['jetstream {store_dir: "data", domain: edge}', "server_name: edge"]
)
async def test_a_leaf_node_reads_the_hubs_stream_or_says_why_not(hub, own_stack, configuration):
    await hub.add_stream()
    await hub.publish(numbered(3))
    with leaf_of(hub, own_stack, configuration):
        assert "set nats.domain to the hub's" in await details(hub.bridge(), "warning")
        assert "set nats.domain to the hub's" in await details(hub.output(), "warning")

        hub.site.configure({"nats.domain": "hub"})
        bridge, output = hub.bridge(), hub.output()
        await until_equal(lambda: trouble(output), "no stream holds feed.out")
        assert "--js-domain=hub`" in await details(bridge, "missing")
        await provision(bridge, output)
        await hub.start(bridge)

        await hub.bridged(numbered(3))
        await hub.settled()
        await output.send("out")
        assert [message.data for message in await hub.stored("FEED_OUT")] == [b"out"]
        assert {finding.state for finding in await bridge.survey()} == {"ok"}
        await hub.stop()


async def test_the_least_rights_do_in_the_servers_own_domain(serve):
    domain = 'jetstream {store_dir: "data", domain: hub}'
    rig = await serve(account(may_publish=f'{LOOK}, {PULL}, {ACK}, "feed.out"', others=domain))
    rig.site.configure({"nats.domain": "hub"})
    await provision(rig.bridge(), rig.output())
    rig.log_in("worker")
    await rig.publish([b"1"])
    await rig.start()
    await rig.settled()
    assert await trouble(rig.output()) == ""


@pytest.mark.parametrize("acknowledgements", [True, False])
async def test_another_accounts_stream_is_read_through_its_prefix(serve, acknowledgements):
    acks = '{service: {account: A, subject: "$JS.ACK.>"}}' * acknowledgements
    rig = await serve(
        f"""
        accounts {{
            A {{
                jetstream: enabled, users: [{{user: admin, password: secret}}]
                exports: [{{service: "$JS.API.>", response: stream}}, {{service: "$JS.ACK.>"}}]
            }}
            B {{
                users: [{{user: worker, password: secret}}]
                imports: [{{service: {{account: A, subject: "$JS.API.>"}}, to: "a.API.>"}}, {acks}]
            }}
        }}
        no_auth_user: admin
        """
    )
    rig.log_in("worker")
    rig.site.configure({"nats.api_prefix": "wrong"})
    with pytest.raises(DependencyDown, match="does not answer on wrong"):
        await rig.bridge().survey()

    rig.site.configure({"nats.api_prefix": "a.API"})
    bridge = await rig.start()
    await rig.publish([b"1"])
    await rig.bridged([b"1"])
    if acknowledgements:
        await rig.settled()
        assert await trouble(bridge) == ""
    else:
        assert "nothing answers acknowledgements" in await eventually(lambda: trouble(bridge))


async def test_a_quota_that_nobody_answers_for_is_unknown_and_asked_for_once(serve):
    """Only some of the API is imported, and a subscriber hears the rest in silence."""
    rig = await serve(
        """
        accounts {
            A {
                jetstream: enabled, users: [{user: admin, password: secret}]
                exports: [{service: "$JS.API.>"}, {service: "feed.out"}, {service: "silent"}]
            }
            B {
                users: [{user: worker, password: secret}]
                imports: [
                    {service: {account: A, subject: "$JS.API.STREAM.>"}, to: "a.API.STREAM.>"}
                    {service: {account: A, subject: "feed.out"}}
                    {service: {account: A, subject: "silent"}, to: "a.API.INFO"}
                ]
            }
        }
        no_auth_user: admin
        """
    )
    await rig.add_stream("OUT", ["feed.out"])
    rig.log_in("worker")
    rig.site.configure({"nats.api_prefix": "a.API"})
    assert await trouble(rig.output()) == ""  # with nobody listening

    questions = await rig.admin.subscribe("silent")
    await rig.admin.flush()
    output = rig.output()
    assert [await trouble(output) for _ in range(3)] == [""] * 3
    assert questions.pending_msgs == 1
    await output.send("out")
