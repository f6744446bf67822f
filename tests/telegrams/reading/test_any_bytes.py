"""Whatever comes in, telegrams or poison come out, and nothing else."""

import io
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agents.telegrams.reading import (
    CATEGORIES,
    Telegram,
    cyrillic,
    order_key,
    read,
    split,
    split_log,
)

HEADER = b"ZCZC KLA0417 200915\nFF ZBTJZPZX\n200914 ZSAMZTZX\n"
FRAGMENTS = [
    *b"ZCZC NNNN ( ) - / = . AD QU FF ZBTJZPZX KLA0417 200915 (FPL- (ARR- (ALR- (CHG- B123".split(),
    *b"ZBTJ ZBTJ0912 IS RMK/ E/ 8/ METAR TAF SVC NOTAMN A) 201200Z 2012/2112 FM319999 NIL".split(),
    *b"\r \n \t \x00 \x01 \x02 \x03 \xef\xbb\xbf \xff \xc3\x9f SACI31".split(b" "),
    *b"042 03/114 !BTV Q) E) F) G) SFC TEMPO 1216 201206 FM2460".split(),
    *(word.encode() for word in (cyrillic.START, cyrillic.ENDING, "SACI ZBBB 201200")),
    b" ",
    HEADER,
]
almost_telegrams = st.lists(
    st.builds(bytes.__add__, st.sampled_from(FRAGMENTS), st.sampled_from([b"", b" ", b"\n"])),
    max_size=25,
).map(b"".join)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=200) | almost_telegrams)
@example(b"\xef\xbb\xbf")
def test_any_bytes_give_telegrams_or_poison(now, body):
    order_key(body)
    list(split_log(io.BytesIO(body)))
    assert all(piece in body for piece in split(body))
    items = read(body, now)
    assert items
    for item in items:
        assert "\0" not in item.content
        if isinstance(item, Telegram):
            assert item.category in CATEGORIES
            json.dumps(item.body_data, allow_nan=False)
        else:
            assert item.kind == "poison"
            assert len(str(item)) < 600


OPENINGS = [
    b"ZCZC ",
    b"ZCZC A\nFF ZBTJZPZX ",
    b"(ALR-INCERFA/ZBAAZQZX/",
    b"(SPL-B1-ZBTJ0100-ZBAA0100-RMK/",
    b"TAF ZBTJ 201100Z ",
    b"(A1/25 NOTAMN ",
    b"03/114 NOTAMN\nQ) ZBW/ D) ",
    b"!BTV 03/114 ",
    b"042\nSACI ZBBB 201200\n",
    cyrillic.START.encode(),
]
RUNS = [b" ", b"\r", b"N", b"1", b"(", b"-", b"=", b"ZBTJZPZX ", b" RMK/A", b"1 "]
RUNS += [b"( E) ", b" F) 1", b"\nSVC", b"\nQ) /", cyrillic.ENDING.encode()]


@pytest.mark.timeout(30)
@pytest.mark.parametrize("opening", OPENINGS)
def test_long_runs_do_not_make_a_pattern_backtrack(now, opening):
    """At this length a quadratic pattern takes minutes in all, and a linear one a blink."""
    for run in RUNS:
        assert read(opening + run * (60_000 // len(run)) + b"?", now)
