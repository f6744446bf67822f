"""What the topic's records mean, and which errors share a cause. No servers."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamapp.deadletters.causes import normalise
from streamapp.deadletters.parsing import Parsed
from streamapp.deadletters.state import StateChanges
from streamapp.records import Sent
from tests.deadletters.support import action, letter, resolution

A, B = letter(1), letter(2)
A_AGAIN = letter(1, redrive=1, repairs=A.id)


def parsed(facts):
    return [Parsed(position, fact, b"") for position, fact in enumerate(facts)]


@pytest.mark.parametrize(
    ("facts", "status"),
    [
        ([action(A, "discard"), action(A, "redrive")], "discarded"),
        ([action(A, "redrive"), action(A, "discard")], "redriving"),
        ([action(A, "restore")], "open"),
        ([action(A, "discard"), action(A, "restore", 1), action(A, "discard")], "open"),
        ([action(A, "discard"), A], "discarded"),
        ([action(A, "redrive"), resolution(A), A], "resolved"),
        ([action(A, "redrive"), A_AGAIN, resolution(A)], "failed_again"),
        ([action(A, "redrive"), resolution(A), A_AGAIN], "failed_again"),
        ([action(B, "discard"), resolution(B)], "open"),
    ],
)
def test_the_order_on_the_topic_decides(facts, status):
    assert StateChanges({}, parsed([A, *facts])).states[A.id].status == status


FACTS = [
    *(A, B, A_AGAIN, resolution(A), Sent(ids=[A.id, B.id])),
    *(
        action(entry, verb, expects)
        for entry in (A, B)
        for verb in ("redrive", "discard", "restore")
        for expects in range(3)
    ),
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(FACTS), max_size=20), st.integers(1, 6))
def test_batching_changes_nothing_and_the_trend_adds_up(facts, size):
    everything, states, trend = parsed([A, *facts]), {}, Counter()
    for start in range(0, len(everything), size):
        trend.update(StateChanges(states, everything[start : start + size]).trend)
    assert states == StateChanges({}, everything).states
    assert trend.total() == sum(state.status == "open" for state in states.values())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("order 17 costs 12.50", "order 123456 costs 1,200.00"),
        ("no user 3f2a9c1e-aaaa-4bbb-8ccc-123456789012", "no user 12345678-1234-4234-8234-abcdef"),
        ("late at 2026-01-02T03:04:05+00:00", "late at 2027-11-12T13:14:15Z"),
        ("10.0.0.1:5432 refused", "db-2.example.com:6432 refused"),
        ("bad value 'abc' here", 'bad value "other words" here'),
        ("flight CCA101 can't land, it's full", "flight DLH4XY can't land, it's full"),
        ("balance -5 is low", "balance 7 is low"),
        ("Key (email)=(ann@a.org) already exists", "Key (email)=(bob@b.org) already exists"),
        ("no mailbox ann@a.org", "no mailbox bob@b.org"),
    ],
)
def test_particulars_do_not_split_a_cause(first, second):
    assert normalise(first) == normalise(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("the desk gave HTTP 404", "the desk gave HTTP 500"),
        ("the field 'id' is missing", "the field 'time' is missing"),
        ("the field 'line1' is missing", "the field 'line2' is missing"),
        ("can't parse it, it's empty", "can't store it, it's empty"),
        ("GET /v1/orders/7 failed", "GET /v1/users/7 failed"),
    ],
)
def test_different_causes_stay_apart(first, second):
    assert normalise(first) != normalise(second)


def test_the_messages_own_id_is_taken_out_even_without_digits():
    assert normalise("job alpha failed", "alpha") == normalise("job beta failed", "beta")
    assert normalise("the job failed", "fail") == "the job failed"
