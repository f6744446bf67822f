"""The delivery code's decisions, through the same harness that a team would use."""

import asyncio
import logging
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamapp import DUPLICATE, DependencyDown, PermanentError, Pipeline, TransientError
from streamapp.delivery import decode
from streamapp.errors import Unavailable
from streamapp.records import (
    CUT_HEADER,
    MAX_HISTORY,
    MAX_RECORD,
    LocalRecord,
    encode,
    without_secrets,
)
from streamapp.testing import Harness


def harness_for(work, *, batch=False, settings={}, **options):  # noqa: B006
    options.setdefault("identity", lambda m: (m.json["id"], m.json.get("at", "noon")))
    pipeline = Pipeline("orders", **options)
    (pipeline.batch_handler if batch else pipeline.handler)(work)
    return Harness(pipeline, **settings)


async def succeed(message):
    pass


async def fail(message):
    raise ValueError("no luck")


async def test_a_repeat_is_a_duplicate_within_a_batch_and_across_batches():
    harness = harness_for(succeed)
    assert await harness.send({"id": 1}, {"id": 1}, {"id": 2}) == ["done", "done", "duplicate"]
    assert await harness.send({"id": 1}, {"id": 1, "at": "dusk"}) == ["duplicate", "done"]


@pytest.mark.parametrize("empty", ["", " ", None, []])
async def test_with_an_empty_part_only_our_own_redeliveries_count_once(empty):
    harness = harness_for(succeed)
    assert await harness.send({"id": 1, "at": empty}, {"id": 1, "at": empty}) == ["done", "done"]
    assert await harness.replay() == ["replayed", "replayed"]


async def test_zero_is_not_an_empty_part_however_it_is_spelt():
    statuses = await harness_for(succeed).send({"id": 0}, {"id": 0.0}, {"id": "0"})
    assert statuses == ["done", "duplicate", "duplicate"]


async def test_parts_of_an_identity_cannot_run_together():
    harness = harness_for(succeed)
    assert await harness.send({"id": "a,b", "at": "c"}, {"id": "a", "at": "b,c"}) == ["done"] * 2


async def test_a_filtered_message_does_not_make_a_later_one_a_duplicate():
    harness = harness_for(succeed, accept=lambda m: m.json["ripe"])
    assert await harness.send({"id": 1, "ripe": False}) == ["filtered"]
    assert await harness.send({"id": 1, "ripe": True}) == ["done"]


async def test_the_twin_of_a_failed_message_gets_its_own_chance():
    async def work(message):
        if message.json["broken"]:
            raise PermanentError("broken")

    harness = harness_for(work)
    assert await harness.send({"id": 1, "broken": True}, {"id": 1, "broken": False}) == [
        "dead",
        "done",
    ]


async def test_other_content_under_one_identity_reaches_the_handler():
    harness = harness_for(succeed, fingerprint=lambda m: m.json["text"].encode())
    bodies = [{"id": 1, "text": text} for text in "aba"]
    assert await harness.send(*bodies) == ["done", "done", "duplicate"]


@pytest.mark.parametrize(
    ("retry", "delays"),
    [
        ({}, [1, 2, 4, 8, 16]),
        ({"backoff": ["5s", "30s", "2m"], "max_deliver": 5}, [5, 30, 120, 120]),
        ({"base": "10s", "max_delay": "25s", "max_deliver": 4}, [10, 20, 25]),
        ({"max_deliver": 1}, []),
    ],
)
async def test_retries_follow_the_schedule_and_end_in_a_dead_letter(retry, delays):
    harness = harness_for(fail, settings={"retry": retry})
    assert await harness.send({"id": 1}) == ["retry"] * len(delays) + ["dead"]
    assert harness.delays == delays
    (entry,) = harness.dead_letters
    assert (entry.kind, entry.error, entry.deliveries) == ("exhausted", "no luck", len(delays) + 1)
    assert [it.attempt for it in entry.attempts] == list(range(1, len(delays) + 2))


async def test_retry_after_lengthens_a_delay_and_never_shortens_it():
    async def work(message):
        raise TransientError("later", retry_after=3)

    harness = harness_for(work, settings={"retry": {"max_deliver": 4}})
    await harness.send({"id": 1})
    assert harness.delays == [3, 3, 4]


async def test_a_long_history_and_a_huge_error_stay_capped():
    async def work(message):
        raise ValueError("x" * 10**6)

    harness = harness_for(work, settings={"retry": {"max_deliver": 100}})
    await harness.send({"id": 1})
    (entry,) = harness.dead_letters
    assert [it.attempt for it in entry.attempts] == [1, *range(102 - MAX_HISTORY, 101)]
    assert len(encode(entry)) < 15_000


@pytest.mark.parametrize(
    ("first_fails", "calls", "statuses"),
    [
        (False, [[1, 2]], ["done", "done", "duplicate"]),
        (True, [[1, 2], [1]], ["retry", "done", "done", "duplicate"]),
    ],
)
async def test_a_repeat_does_not_part_its_keys_messages(first_fails, calls, statuses):
    seen = []

    async def work(messages):
        seen.append([message.json["id"] for message in messages])
        return [ValueError("no luck"), None] if first_fails and len(seen) == 1 else None

    harness = harness_for(work, batch=True, order_key=lambda m: "one key")
    assert await harness.send({"id": 1}, {"id": 1}, {"id": 2}) == statuses
    assert seen == calls


async def test_a_repeat_that_corrects_a_refused_message_is_not_passed():
    applied = []

    async def work(messages):
        applied.extend(message.json["id"] for message in messages if "bad" not in message.json)
        return [PermanentError("no") if "bad" in message.json else None for message in messages]

    harness = harness_for(work, batch=True, order_key=lambda m: "one key")
    await harness.send({"id": 1, "bad": True}, {"id": 1}, {"id": 2})
    assert applied == [1, 2]


@pytest.mark.parametrize(("seconds", "read"), [(0, 1500), (0.001, 800), (0.01, 200)])
async def test_a_slow_decoder_hands_over_its_first_messages_early(monkeypatch, seconds, read):
    decoded = []
    monkeypatch.setattr(decode, "time", SimpleNamespace(monotonic=lambda: len(decoded) * seconds))
    reader = decode.Reader(harness_for(succeed, decode=decoded.append)._plan)
    batch = [LocalRecord(b"key", b'{"id": 1}', [], offset=offset) for offset in range(1500)]
    items, count = await reader.read(batch, room=2**30)
    assert len(items) == count == read


async def test_only_a_batchs_offenders_pay():
    async def work(messages):
        for message in messages:
            if message.json["id"] == 13:
                raise PermanentError("unlucky")
            if message.json["id"] == 70 and message.attempt == 1:
                raise ValueError("once")

    harness = harness_for(work, batch=True)
    statuses = await harness.send(*({"id": n} for n in range(100)))
    assert (statuses.count("done"), statuses.count("retry"), statuses.count("dead")) == (99, 1, 1)
    assert [it.message.json["id"] for it in harness.outcomes if it.message.attempt > 1] == [70]


async def test_a_batch_handler_reports_an_outcome_for_each():
    async def work(messages):
        return ["T-1", DUPLICATE, PermanentError("taken", kind="conflict")]

    harness = harness_for(work, batch=True)
    assert await harness.send({"id": 1}, {"id": 2}, {"id": 3}) == ["done", "duplicate", "dead"]
    assert harness.dead_letters[0].kind == "conflict"


async def test_a_batch_handler_that_miscounts_marks_nothing_done():
    async def work(messages):
        return []

    harness = harness_for(work, batch=True, settings={"retry": {"max_deliver": 1}})
    assert await harness.send({"id": 1}, {"id": 2}) == ["dead", "dead"]
    assert "returned 0 results for 1 messages" in harness.dead_letters[0].error


async def test_a_short_outage_spends_no_attempt():
    outages = iter([True, True])

    async def work(message):
        if next(outages, False):
            raise DependencyDown("billing", "refused")

    assert await harness_for(work).send({"id": 1}) == ["done"]


@pytest.mark.parametrize("batch", [False, True])
async def test_a_hold_does_not_shelter_the_message_that_causes_it(batch):
    async def work(given):
        if any(message.json["id"] == 2 for message in (given if batch else [given])):
            raise DependencyDown("billing", "it fell over")

    harness = harness_for(work, batch=batch, settings={"retry": {"max_deliver": 2}})
    await harness.send({"id": 1}, {"id": 2}, {"id": 3})
    assert sorted((it.message.json["id"], it.status) for it in harness.outcomes) == [
        (1, "done"),
        (2, "dead"),
        (2, "retry"),
        (3, "done"),
    ]


@pytest.mark.parametrize(
    ("ids", "statuses"),
    [("ab", {"done"}), ("a", {"dead"})],
    ids=["shared by all", "perhaps its own doing"],
)
async def test_an_outage_that_keeps_returning_spends_no_attempts(ids, statuses):
    failures = iter(range(30))

    async def flap(message):
        if next(failures, None) is not None:
            raise ValueError("502")

    async def finds_an_outage():
        return True  # and by the next call the check passes again

    harness = harness_for(flap, settings={"retry": {"max_deliver": 1}})
    harness._delivery.breaker.finds_an_outage = finds_an_outage
    assert set(await harness.send(*({"id": id} for id in ids))) == statuses


async def test_a_record_that_was_cut_is_a_dead_letter_however_small_its_body():
    harness = harness_for(succeed)
    assert await harness.send({"id": 1}, headers={CUT_HEADER: "20000000"}) == ["dead"]
    [letter] = harness.dead_letters
    assert (letter.kind, "20,000,000 bytes" in letter.error) == ("oversized", True)


async def test_a_batchs_successes_are_recorded_while_its_refused_message_rests():
    calls, recorded = [], asyncio.Event()

    async def refuse_one(messages):
        calls.append([message.json["id"] for message in messages])
        down = DependencyDown("billing", "502")
        return [down if len(calls) == 1 and id == "a2" else None for id in calls[-1]]

    async def observe(outcomes):
        recorded.set()

    harness = harness_for(refuse_one, batch=True, order_key=lambda m: m.json["id"][0])
    harness._observer = observe
    harness._delivery.breaker.sleep = lambda _: recorded.wait()
    sending = harness.send({"id": "a1"}, {"id": "a2"}, {"id": "b1"})
    assert await asyncio.wait_for(sending, 60) == ["done"] * 3
    assert calls == [["a1", "a2", "b1"], ["a2"]]


async def test_without_holds_an_outage_spends_attempts_at_once():
    calls = []

    async def work(message):
        calls.append(message.attempt)
        raise DependencyDown("billing", "refused")

    await harness_for(work, settings={"hold_on_outage": False}).send({"id": 1})
    assert calls == [1, 2, 3, 4, 5, 6]


async def test_ten_failures_in_a_row_start_the_sleeps_and_a_success_ends_them(caplog):
    async def work(message):
        if message.json["id"] != "good":
            raise ValueError("no luck")

    def sleeps():
        return [it.args[1:] for it in caplog.records if "in a row" in it.msg]

    harness = harness_for(work, settings={"retry": {"max_deliver": 1}})
    await harness.send(*({"id": n} for n in range(9)))
    assert sleeps() == []
    await harness.send({"id": 9})
    await harness.send(*({"id": n} for n in range(10, 80)))
    await harness.send({"id": "good"})
    await harness.send({"id": 80})
    assert sleeps() == [(10, 1.0), (80, 5.0)]


@pytest.mark.parametrize("ending", [sys.exit, lambda: asyncio.current_task().cancel()])
async def test_a_handler_cannot_end_the_worker_or_its_agent(ending):
    async def work(message):
        ending()
        await asyncio.sleep(0)

    harness = harness_for(work, settings={"retry": {"max_deliver": 2}})
    assert await harness.send({"id": 1}) == ["retry", "dead"]


async def test_a_handler_that_hangs_times_out():
    async def work(message):
        await asyncio.sleep(3600 * message.json["id"])

    harness = harness_for(work, settings={"timeout": "50ms", "retry": {"max_deliver": 2}})
    assert await harness.send({"id": 1}, {"id": 0}) == ["retry", "done", "dead"]
    assert harness.dead_letters[0].error == "the handler took more than 0.05s"


async def test_one_key_runs_in_order_and_others_beside_it_up_to_the_limit():
    running, most, order = set(), 0, []

    async def work(message):
        nonlocal most
        assert message.json["key"] not in running
        running.add(message.json["key"])
        most = max(most, len(running))
        await asyncio.sleep(0.001)
        running.remove(message.json["key"])
        order.append(message.json["id"])

    harness = harness_for(work, order_key=lambda m: m.json["key"], settings={"concurrency": 3})
    assert await harness.send(*({"id": n, "key": f"k{n % 5}"} for n in range(40))) == ["done"] * 40
    assert most == 3
    assert [n for n in order if n % 5 == 2] == list(range(2, 40, 5))


async def test_a_replay_restores_and_reopens_nothing():
    handled, restored = [], []
    pipeline = Pipeline("orders", identity=lambda m: m.json["id"])

    @pipeline.handler
    async def work(message):
        handled.append(message.json)
        if message.json.get("bad"):
            raise PermanentError("bad")
        return f"T-{message.json['id']}"

    @pipeline.restore
    async def restore(messages):
        restored.extend((message.json, message.result) for message in messages)

    harness = Harness(pipeline)
    await harness.send({"id": 1}, {"id": 1}, {"id": 2, "bad": True}, {"id": 3, "bad": True}, "junk")
    edited = next(entry for entry in harness.dead_letters if entry.identity == ["2"])
    assert await harness.redrive(edited, body={"id": 2, "mended": True}) == ["done"]
    handled.clear()

    assert sorted(await harness.replay()) == ["duplicate"] + ["replayed"] * 5
    assert restored == [({"id": 1}, "T-1"), ({"id": 2, "mended": True}, "T-2")]
    assert (handled, len(harness.dead_letters)) == ([], 3)


async def test_a_redrive_sent_twice_runs_once():
    harness = harness_for(fail, settings={"retry": {"max_deliver": 1}})
    await harness.send({"id": 1})
    first = harness.dead_letters[0]
    assert await harness.redrive(first) == ["dead"]
    assert await harness.redrive(first) == ["replayed"]
    assert harness.dead_letters[1].repairs == first.id != harness.dead_letters[1].id


async def test_force_counts_for_one_redrive_only():
    harness = harness_for(fail, settings={"retry": {"max_deliver": 1}})
    await harness.send({"id": 1})
    await harness.redrive(harness.dead_letters[-1], force=True)
    await harness.redrive(harness.dead_letters[-1])
    assert [outcome.message.force for outcome in harness.outcomes] == [False, True, False]


async def test_secrets_stay_out_of_dead_letters(caplog):
    async def work(message):
        raise PermanentError("cannot reach https://ann:hunter2@billing/pay?api_key=sesame")

    harness = harness_for(work)
    with caplog.at_level(logging.DEBUG):
        await harness.send({"id": 1}, headers={"Authorization": "Bearer xyzzy", "Author": "Ann"})
    everything = encode(harness.dead_letters).decode() + caplog.text
    assert not any(secret in everything for secret in ("hunter2", "sesame", "xyzzy"))
    assert harness.dead_letters[0].redriven().headers == {"Author": "Ann"}


@pytest.mark.parametrize(
    ("name", "masked"),
    [
        *((name, True) for name in ("Cookie", "X-Api-Key", "x-auth-token", "token", "db_password")),
        *((name, True) for name in ("X-Vault-Token", "id_token", "X-Auth-Key")),
        *((name, False) for name in ("Idempotency-Token", "author_id", "traceparent")),
    ],
)
def test_only_credentials_are_masked(name, masked):
    assert without_secrets({name: "value"}) == {name: "***" if masked else "value"}


class Bare(PermanentError):
    def __init__(self):
        pass

    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    ("error", "statuses"),
    [
        (TransientError("later", retry_after="30"), ["retry", "dead"]),
        (TransientError("later", retry_after=None), ["retry", "dead"]),
        (asyncio.CancelledError(), ["retry", "dead"]),
        (Bare(), ["dead"]),
    ],
    ids=["text", "none", "cancelled", "bare"],
)
async def test_a_carelessly_made_error_is_still_a_failure(error, statuses):
    async def work(messages):
        return [error]

    harness = harness_for(work, batch=True, settings={"retry": {"max_deliver": 2}})
    assert await harness.send({"id": 1}) == statuses


async def test_a_task_groups_error_counts_as_itself():
    async def work(message):
        raise ExceptionGroup("unhandled errors in a TaskGroup", [PermanentError("no such order")])

    harness = harness_for(work)
    assert await harness.send({"id": 1}) == ["dead"]
    assert harness.dead_letters[0].error == "no such order"


async def test_an_outage_that_no_message_can_cause_never_spends_an_attempt():
    outages = iter(range(1, 50))

    async def work(message):
        if next(outages, False):
            raise Unavailable("postgres", "no space left on device")

    assert await harness_for(work).send({"id": 1}, {"id": 2}) == ["done", "done"]


async def test_one_hanging_message_costs_its_batch_two_timeouts():
    hung = []

    async def work(messages):
        if any(message.json["id"] == 40 for message in messages):
            hung.append(len(messages))
            await asyncio.sleep(3600)

    harness = harness_for(work, batch=True, settings={"timeout": 0.3, "retry": {"max_deliver": 1}})
    assert (await harness.send(*({"id": n} for n in range(64)))).count("done") == 63
    assert hung == [64, 1]


async def test_the_redrive_of_a_failed_restore_restores():
    database_is_well, restored = False, []
    pipeline = Pipeline("orders", identity=lambda m: m.json["id"])
    pipeline.handler(succeed)

    @pipeline.restore
    async def restore(messages):
        if not database_is_well:
            raise PermanentError("a constraint")
        restored.extend(message.json for message in messages)

    harness = Harness(pipeline)
    await harness.send({"id": 1})
    assert await harness.replay() == ["dead"]
    database_is_well = True
    assert await harness.redrive(harness.dead_letters[0]) == ["duplicate"]
    assert restored == [{"id": 1}]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary(max_size=40) | st.sampled_from([b'{"id": 1}', b"[]", b"\0" * 400_000])))
def test_every_body_ends_once_and_a_dead_letter_keeps_its_bytes(bodies):
    harness = harness_for(succeed)
    statuses = asyncio.run(harness.send(*bodies))
    assert len(statuses) == len(bodies)
    unreadable = [body for body in bodies if body != b'{"id": 1}']
    for entry, body in zip(harness.dead_letters, unreadable, strict=True):
        assert entry.overflow.size == len(body) if entry.overflow else entry.exact_body() == body
        assert len(encode(entry)) <= MAX_RECORD
