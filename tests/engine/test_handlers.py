"""Routes, typed handlers, and what a team is told of its own bugs."""

import dataclasses
import socket
import subprocess
import sys
from collections.abc import Sequence
from datetime import date
from decimal import Decimal

import msgspec
import pydantic
import pytest

from streamapp import Message, Pipeline, SetupError, redaction
from streamapp.records import MAX_TRACEBACK, encode
from streamapp.testing import Harness


@dataclasses.dataclass
class AsDataclass:
    cents: int
    day: date


class AsStruct(msgspec.Struct):
    cents: int
    day: date


class AsModel(pydantic.BaseModel):
    cents: int
    day: date


@pytest.mark.parametrize("kind", [AsDataclass, AsStruct, AsModel, AsModel | None])
async def test_an_annotation_validates_the_body_and_a_mismatch_names_the_field(kind):
    orders = Pipeline("orders", identity=lambda m: m.value.cents)

    @orders.handler
    async def work(message: Message[kind]):
        return f"{message.value.cents + 1} {message.value.day.year}"

    harness = Harness(orders)
    bodies = (
        {"cents": 1, "day": "2026-04-02"},
        {"cents": "hunter2", "day": "2026-04-02"},
        {"cents": 2},
    )
    assert await harness.send(*bodies) == ["done", "dead", "dead"]
    assert harness.outcomes[0].message.result == "2 2026"
    wrong, missing = harness.dead_letters
    assert (wrong.kind, "$.cents" in wrong.error, "day" in missing.error) == ("poison", True, True)
    assert "hunter2" not in wrong.error


async def test_a_batch_handler_and_an_annotation_in_quotes_are_typed_too():
    orders = Pipeline("orders")

    @orders.batch_handler
    async def work(messages: "Sequence[Message[list[AsStruct]]]"):
        return [str(message.value[0].day.day) for message in messages]

    harness = Harness(orders)
    assert await harness.send([{"cents": 1, "day": "2026-04-02"}], {}) == ["done", "dead"]
    assert harness.outcomes[0].message.result == "2"


async def test_a_bare_message_and_a_pipeline_with_its_own_decode_are_left_alone():
    async def bare(message: "OnlyForTypeCheckers"):  # noqa: F821
        return repr(message.value)

    async def typed(message: Message[socket.socket]):
        return message.value

    for work, decode, result in ((bare, None, "None"), (typed, lambda m: "mine", "mine")):
        orders = Pipeline("orders", decode=decode)
        orders.handler(work)
        harness = Harness(orders)
        assert await harness.send("not JSON") == ["done"]
        assert harness.outcomes[0].message.result == result


@pytest.mark.parametrize("annotation", [Message[socket.socket], "Message[Undefined]"])
def test_an_annotation_that_cannot_be_decoded_is_refused(annotation):
    orders = Pipeline("orders")

    @orders.handler
    async def work(message: annotation): ...

    with pytest.raises(SetupError, match=r"the annotation of .*work cannot be decoded") as refusal:
        Harness(orders)
    assert "\n" not in str(refusal.value)


async def test_each_route_has_its_handler_and_its_type():
    orders = Pipeline("orders", accept=lambda m: m.subject != "heartbeat")

    @orders.on("paid", "refunded")
    async def money(message: Message[AsStruct]):
        return f"{message.subject} {message.value.cents}"

    @orders.on("deleted")
    async def deleted(message: Message[AsStruct | None]):
        return f"{message.key!r} {message.tombstone} {message.value}"

    harness = Harness(orders)
    await harness.send({"cents": 5, "day": "2026-04-02"}, subject="refunded")
    await harness.send(subject="deleted", key="row 7", tombstone=True)
    assert [outcome.message.result for outcome in harness.outcomes] == [
        "refunded 5",
        "b'row 7' True None",
    ]
    assert await harness.send({}, subject="heartbeat") == ["filtered"]
    assert await harness.send(subject="paid", tombstone=True) == ["dead"]
    assert await harness.send({}, subject="shipped", key="row 8") == ["dead"]
    assert [letter.kind for letter in harness.dead_letters] == ["poison", "unrouted"]

    @orders.handler
    async def rest(message):
        return f"{message.subject} {message.key!r}"

    mended = Harness(orders)
    assert await mended.redrive(harness.dead_letters[1]) == ["done"]
    assert mended.outcomes[0].message.result == "shipped b'row 8'"


@dataclasses.dataclass
class Exact:
    amount: Decimal


ExactMessage = Message[Exact]


async def test_an_alias_is_followed_digits_are_kept_and_a_filtered_message_need_not_fit():
    orders = Pipeline("orders", accept=lambda m: "ping" not in m.json)

    @orders.handler
    async def work(message: "ExactMessage"):
        return str(message.value.amount)

    harness = Harness(orders)
    bodies = '{"amount": 1234567890.123456789012}', '{"amount": 1, "rate": NaN}', {"ping": 1}, {}
    assert await harness.send(*bodies) == ["done", "done", "filtered", "dead"]
    assert harness.outcomes[0].message.result == "1234567890.123456789012"


async def test_a_route_may_come_from_the_body():
    orders = Pipeline("orders", route=lambda m: m.json["type"])

    @orders.on("paid")
    async def paid(message): ...

    assert await Harness(orders).send({"type": "paid"}, {"type": []}, {}) == [
        "done",
        "dead",
        "dead",
    ]


def test_two_handlers_for_one_route_are_refused():
    async def first(message): ...

    async def second(message): ...

    orders = Pipeline("orders")
    orders.on("paid")(first)
    with pytest.raises(SetupError, match="two handlers for 'paid'"):
        orders.on("new", "paid")(second)
    with pytest.raises(SetupError, match="has a handler already"):
        orders.batch_handler(second)
    with pytest.raises(SetupError, match="name a route"):
        orders.on(second)


async def test_a_bugs_traceback_is_logged_once_at_the_first_attempt_and_kept(caplog, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", ["correct horse"])
    orders = Pipeline("orders")

    @orders.handler
    async def work(message):
        if "long" in message.json:
            raise ValueError("line\n" * 10**4 + "correct horse")
        return message.json["amount"]

    harness = Harness(orders, retry={"max_deliver": 3})
    await harness.send({}, {}, {"long": 1})
    traced = [record.getMessage() for record in caplog.records if record.exc_info]
    assert ["(retry 0): KeyError: 'amount'" in line for line in traced] == [True, False]
    first, _, long = harness.dead_letters
    assert 'message.json["amount"]' in first.traceback
    assert (len(long.traceback), long.traceback[-8:]) == (MAX_TRACEBACK, "line\n***")


async def test_an_exported_dead_letter_becomes_a_test(tmp_path):
    orders = Pipeline("orders")

    @orders.on("paid")
    async def paid(message):
        return message.headers["Currency"] + message.json["amount"]

    production = Harness(orders, retry={"max_deliver": 1})
    await production.send({}, subject="paid", headers={"Currency": "EUR"})
    (tmp_path / "failed.jsonl").write_bytes(encode(production.dead_letters[0]) + b"\r\n\r\n")
    test = Harness(orders, retry={"max_deliver": 1})
    assert await test.send_exported(tmp_path / "failed.jsonl") == ["dead"]
    assert test.dead_letters[0].error == "'amount'"

    pretty = msgspec.json.format(encode(production.dead_letters))  # as from `jq --slurp`
    (tmp_path / "failed.json").write_bytes(pretty)
    test = Harness(orders, retry={"max_deliver": 1})
    assert await test.send_exported(tmp_path / "failed.json") == ["dead"]
    (tmp_path / "failed.json").write_text("")
    with pytest.raises(SetupError, match="holds no dead letter"):
        await test.send_exported(tmp_path / "failed.json")


TYPED = """
from dataclasses import dataclass
from streamapp import Message, Pipeline, Postgres

db = Postgres(migrations="migrations")
orders = Pipeline("orders", identity=lambda m: m.json["id"], transaction=db, needs=[db])

@dataclass
class Paid:
    cents: int

@orders.on("paid")
async def paid(message: Message[Paid]) -> None:
    print(message.value.cents + 1)
    print(message.value.centz)

@orders.handler
async def rest(message: Message) -> None:
    print(message.value.anything)
"""


def test_mypy_catches_a_misspelt_field(tmp_path):
    (tmp_path / "shop.py").write_text(TYPED)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        tmp_path / "shop.py",
    ]
    found = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    [error] = [line for line in found if "error:" in line]
    assert '"Paid" has no attribute "centz"' in error
