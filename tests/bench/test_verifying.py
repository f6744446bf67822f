from collections import Counter

import pytest

from benchmarks.bench import events, verify
from benchmarks.bench.traffic import Traffic

EXPECTED = [("A", "md5 a"), ("B", "md5 b")]
ROWS = [("A", "md5 a", "uuid a", "DEP"), ("B", "md5 b", "uuid b", "ARR")]
JSON = [("A", "uuid a", "DEP"), ("B", "uuid b", "ARR")]


def test_whole_output_passes_in_any_order():
    assert verify.telegrams(EXPECTED, ROWS[::-1], JSON) is None


@pytest.mark.parametrize(
    ("rows", "published", "complaint"),
    [
        (ROWS[:1], JSON, "rows: 1 missing, such as .*B"),
        (ROWS + ROWS[:1], JSON, "rows: 1 doubled, such as .*A"),
        ([*ROWS, ("C", "md5 c", "uuid c", "DEP")], JSON, "rows: 1 never sent"),
        ([ROWS[0], ("B", "cut short", "uuid b", "ARR")], JSON, "1 missing.*1 never sent"),
        ([ROWS[0], ("B", "md5 b", "uuid b", "")], JSON, "1 were not parsed"),
        (ROWS, [], "published JSON: 2 missing"),
        (ROWS, JSON + JSON[1:], "published JSON: 1 doubled"),
        (ROWS, [JSON[0], ("B", "another uuid", "ARR")], "published JSON: 1 missing"),
    ],
)
def test_a_planted_fault_is_caught(rows, published, complaint):
    with pytest.raises(verify.Failed, match=complaint):
        verify.telegrams(EXPECTED, rows, published)


def test_no_traffic_proves_nothing():
    with pytest.raises(verify.Failed, match="nothing was expected"):
        verify.telegrams([], [], [])


def test_one_message_in_twenty_is_a_duplicate():
    traffic = Traffic(2000)
    assert (len(traffic.bodies), len(Counter(traffic.bodies))) == (2000, 1900)
    assert set(traffic.bodies) == set(traffic.distinct.values())


def test_different_keys_may_pass_each_other():
    assert verify.in_order("rows", range(4), [1, 3, 0, 2], keys=2) is None


@pytest.mark.parametrize(
    ("found", "complaint"),
    [([2, 1, 0, 3], "2 overtook 0"), ([0, 1, 2], "1 missing"), ([0, 1, 2, 2, 3], "1 doubled")],
)
def test_a_broken_order_is_caught(found, complaint):
    with pytest.raises(verify.Failed, match=complaint):
        verify.in_order("rows", range(4), found, keys=2)


@pytest.mark.parametrize(
    ("calls", "complaint"),
    [
        ([(0, 1, 0), (0, 2, 31)], "1 missing"),
        ([(0, 1, 0), (5, 1, 5)], "were to hang"),
        ([(0, 1, 0), (0, 2, 1), (5, 1, 5)], "were to hang"),
    ],
)
def test_calls_that_did_not_hang_prove_nothing(calls, complaint):
    verify.hung([0, 5], [(0, 1, 0), (5, 1, 5), (0, 2, 31)], timeout=30)
    with pytest.raises(verify.Failed, match=complaint):
        verify.hung([0, 5], calls, timeout=30)


@pytest.mark.parametrize(
    ("later", "beyond"), [([61, 93], 0), ([61, 61], 1), ([61, 91.1], 1), ([60.5, 93], 1)]
)
def test_a_held_lanes_calls_must_wait_for_each_other(later, beyond):
    starts = [0] * 4 + [30] * 4 + later
    assert verify.beyond_probes("hangs", starts, duration=30, failures=5, wait=1) == beyond


def test_a_lane_without_probes_proves_nothing():
    with pytest.raises(verify.Failed, match="never probed"):
        verify.beyond_probes("down", [0, 0, 0, 0], duration=0, failures=1, wait=1)


def test_events_have_the_size_asked_for():
    partitions = events.records(events.spread(range(100), 10), size=1000)
    assert {len(body) for records in partitions.values() for _, body, _ in records} <= {999, 1000}
