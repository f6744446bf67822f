import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamapp.deadletters import Point
from streamapp.web.console import text, textarea
from streamapp.web.console.chart import chart
from streamapp.web.console.forms import rate_of

AWKWARD = [b"\r", b"\n", b"\r\n", b"\\", b"\\x", b"4", b"\0", b"\xff", b"<b>", "\u202e".encode()]
bodies = st.lists(st.sampled_from(AWKWARD) | st.binary(max_size=4), max_size=20).map(b"".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(bodies, st.sampled_from(list(textarea.LINE_ENDS)))
def test_any_body_comes_back_from_a_textarea_unchanged(body, line_end):
    shown = textarea.to_text(body, line_end)
    assert text.verbatim(shown).unescape() == shown
    assert textarea.to_bytes(shown.replace("\n", "\r\n"), line_end) == body


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(bodies)
def test_no_body_becomes_markup_or_keeps_a_hidden_character(body):
    shown = re.sub(r'<span class="control( byte)?">[\w+]+</span>\n?', "", text.visible(body))
    assert not re.search(f"[<>]|{text.HIDDEN}", shown)


def test_the_editor_leaves_json_alone_and_spells_out_the_rest():
    assert textarea.to_text(b'{"a": "\\n\\"\\u00e9"}\n', "LF") == '{"a": "\\n\\"\\u00e9"}\n'
    telegram = b"\x01ZCZC\r\r\nFF\r\r\nA\nB\xff\x03"
    assert textarea.usual_line_end(telegram) == "CR CR LF"
    assert textarea.to_text(telegram, "CR CR LF") == "\\x01ZCZC\nFF\nA\\x0aB\\xff\\x03"
    assert textarea.usual_line_end(b"one line") == "LF"


@pytest.mark.parametrize("typed", ["0", "-1", "nan", "inf", "1,000", "1e400", "fast"])
def test_a_rate_is_a_plain_number_above_zero(typed):
    with pytest.raises(ValueError):
        rate_of(typed)


def test_a_chart_is_scaled_to_a_round_number():
    start = datetime(2026, 4, 2, tzinfo=UTC)
    drawn = chart([Point(start + timedelta(minutes=n), it) for n, it in enumerate([0, 300, 100])])
    assert (drawn.top, drawn.line) == (400, "M0 100.0H33.3V25.0H66.7V75.0H100.0")
