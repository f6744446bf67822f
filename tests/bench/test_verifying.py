from collections import Counter

import pytest

from benchmarks.bench import verify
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
