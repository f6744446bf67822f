"""``streamapp waiting``, on a real worker."""

import asyncio
import time
from types import SimpleNamespace
from unittest.mock import Mock

from streamapp import clock
from streamapp.connections.kafka.control import ControlState, ControlTopic
from streamapp.records import Answer, encode
from streamapp.waiting import ask, effects_of, listing_of, new_question
from streamapp.waiting.answering import Answerer
from streamapp.waiting.exchange import FORGET
from tests.isolation.support import LIFE
from tests.support.waiting import eventually, until_equal

FORGED = "b\x1b[31m\nforged"


async def test_a_loose_pipelines_retries_are_listed_hurried_and_given_up(shop, site):
    worker = await site.worker()
    await shop.set_faults({"paid": "fail"})
    await shop.send(["a", FORGED, "c"])
    await shop.until_second_retry(worker, 3)
    async with shop.kafka.admin() as admin:
        assert shop.topics.parked not in await admin.list_topics()

    table, (listing,), idle, _ = await asyncio.gather(
        site.cli("waiting", "list"),
        shop.ask("waiting", "list", "orders", "--limit", 2),
        site.cli("waiting", "run", "orders", "--key", "nobody", expect=1),
        site.cli("waiting", "give-up", "orders", "--all", expect=2),
    )
    assert r"b\x1b[31m\nforged" in table.stdout
    assert "found nothing like that in orders to try now" in idle.stderr
    assert table.stdout.count("paid has failed") == 4  # each retry, and their cause
    assert (listing["retries"], len(listing["waiting"]), listing["truncated"]) == (3, 2, True)

    # Each gets one attempt, although the question stays on the topic while others are answered.
    control = ControlTopic(shop.kafka)
    await control.write("question/kept", new_question("run", "orders", by="ann"))
    await eventually(lambda: worker.log.count("Scheduling retry 3") == 3)
    await shop.set_faults({})
    ids = {row.key: row.id for row in (await shop.listing()).waiting}
    assert (await shop.ask("waiting", "run", "orders", ids["a"]))["outcomes"] == {"done": 1}
    await shop.until(a=["created", "cancelled", "paid"], c=["created", "cancelled"])
    assert "ann asked to run all that waits in orders" in worker.log

    await site.cli("pause", "orders")
    refused, effects = await asyncio.gather(
        site.cli("waiting", "run", "orders", "--all", expect=1),
        shop.ask("waiting", "give-up", "orders", "--all", "--by", "bob", "--reason", "too late"),
    )
    assert "orders is paused" in refused.stderr
    assert effects["outcomes"] == {"dead": 2}
    letters = await site.dead_letters("orders")
    assert {(letter["kind"], letter["error"]) for letter in letters} == {
        ("given_up", "given up by bob: too late")
    }
    assert {letter["id"] for letter in letters} == {ids[FORGED], ids["c"]}
    await shop.until_waiting()
    left = [key for key in await control.read() if key.startswith(("question/", "answer/"))]
    assert sorted(left) == ["answer/kept/0", "answer/kept/1", "question/kept"]


async def test_giving_up_a_key_runs_none_of_it_and_giving_up_one_message_frees_the_rest(shop, site):
    shop.configure(ordering="retries")
    worker = await site.worker()
    await shop.set_faults({"long/0": "fail", "short/paid": "fail"})
    await shop.send(["long"], list(map(str, range(350))))
    await shop.send(["short"])
    await shop.until_second_retry(worker, 2)
    await shop.until_waiting(long=("retry", 350), short=("retry", 2))
    (listing,) = await shop.ask("waiting", "list", "--key", "short")
    first, second = listing["waiting"]
    assert (first["waits_for"], second["waits_for"]) == ("retry", "turn")

    behind, traced = await asyncio.gather(
        shop.ask("waiting", "run", "orders", second["id"]), shop.ask("trace", second["id"])
    )
    assert (behind["outcomes"], traced["stories"][0]["state"]) == ({"behind": 1}, "parked")
    whole, one = await asyncio.gather(
        shop.ask("waiting", "give-up", "orders", "--key", "long", "-m", "a test"),
        shop.ask("waiting", "give-up", "orders", first["id"], "-m", "a test"),
    )
    assert (whole["outcomes"], one["outcomes"]) == ({"dead": 350}, {"dead": 1})
    await shop.send(["long"], LIFE)
    await shop.until(long=LIFE, short=["created", "cancelled"])
    await shop.until_waiting()


async def test_a_stale_or_claimed_question_is_not_acted_on_and_is_deleted(shop, site, monkeypatch):
    await site.cli("provision")
    control, now = ControlTopic(shop.kafka), time.time()
    question = new_question("give_up", "orders", by="ann", reason="a test")
    await control.write_all(
        {"question/old": question, "answer/old/0": Answer(), "answer/lost/1": Answer()}
    )
    follower = SimpleNamespace(state=await control.read())
    scope = Mock(revoked=False)
    intake = Mock(**{"partition.dispatcher.scope": scope})
    runner = SimpleNamespace(plan=site.plan("orders"), intakes={0: intake, 1: intake})

    monkeypatch.setattr(clock, "now", lambda: now + 2 * FORGET)
    answerer = Answerer(shop.kafka, [runner], follower)
    answerer.look()
    assert scope.spawn.call_count == 0
    monkeypatch.setattr(clock, "now", lambda: now)
    answerer.look()
    answerer.look()
    assert scope.spawn.call_count == 1  # partition 0 has been claimed by its last owner

    async def left():
        return [key for key in await control.read() if not key.startswith("layout/")]

    monkeypatch.setattr(clock, "now", lambda: now + 2 * FORGET)
    tidying = asyncio.create_task(answerer.tidy())
    await until_equal(left, [])
    tidying.cancel()


async def test_a_retry_that_has_left_its_key_s_line_is_found_by_key_and_tried_once(shop, site):
    """Under loose ordering, that is one which was parked for its lane before it failed."""
    site.environment["LANES"] = "1"
    worker = await site.worker()
    await shop.set_faults({"paid": "fail"})
    await site.cli("pause", "orders", "--lane", "acme")
    await shop.send(["#1", "#2"], ["paid"], customer="acme")  # these sort before any id
    await shop.until_waiting(acme=("paused_lane", 2))
    await site.cli("resume", "orders", "--lane", "acme")
    await shop.until_second_retry(worker, 2)

    async def asked(verb, **selection):
        question = new_question(verb, "orders", by="ann", reason="a test", **selection)
        async with asyncio.timeout(60):
            return (await ask(shop.kafka, [question]))[0]

    assert [row.key for row in listing_of(await asked("list", key=b"#1")).waiting] == ["#1"]
    assert effects_of(await asked("run")).outcomes == {"failed_again": 2}
    assert effects_of(await asked("give_up", key=b"#1")).outcomes == {"dead": 1}
    assert effects_of(await asked("give_up", lane="acme")).outcomes == {"dead": 1}
    await shop.until_waiting()


def test_every_partition_acts_only_on_what_waited_when_the_question_came(monkeypatch):
    state, scope = ControlState(), Mock(revoked=False)
    state["question/1"] = encode(new_question("give_up", "orders", by="ann", reason="a test"))
    state.written["question/1"] = 1000
    intake = Mock(**{"partition.dispatcher.scope": scope})
    runner = SimpleNamespace(plan=SimpleNamespace(name="orders"), intakes={})
    answerer = Answerer(Mock(), [runner], SimpleNamespace(state=state))
    for number in (0, 1):
        monkeypatch.setattr(clock, "now", lambda number=number: 1001 + number)
        runner.intakes[number] = intake
        answerer.look()
    assert [call.args[0].args[1].before for call in scope.spawn.call_args_list] == [1001, 1001]
