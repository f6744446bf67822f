"""What an operator is told of an edit and of a conflict. No server is needed."""

import json
import time

import pytest

from agents.telegrams.pipeline import build
from agents.telegrams.settings import Settings
from streamapp import Pipeline
from streamapp.deadletters.causes import wording
from streamapp.deadletters.conflicts import marked
from streamapp.deadletters.preview import review
from tests.deadletters.support import letter
from tests.telegrams.support import arrival

ORDER = {"id": 1, "customer": "ann", "address": {"city": "Oslo"}}

orders = Pipeline(
    "orders",
    decode=lambda message: {"read_at": time.monotonic_ns(), **message.json},
    accept=lambda message: not message.json.get("test"),
    identity=lambda message: message.json["id"],
    order_key=lambda message: message.json["customer"],
)


def reviewed(original=ORDER, **changes):
    bodies = (json.dumps(it).encode() for it in (original, ORDER | changes))
    return review(orders, letter(1), *bodies)


def test_a_harmless_edit_shows_its_change_and_no_timing():
    found = reviewed(address={"city": "Bergen"})
    assert [(it.field, it.before, it.after) for it in found.changes] == [
        ("address.city", "Oslo", "Bergen")
    ]
    assert found.warnings == []


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"address": None}, "no longer finds address.city"),
        ({"id": 2}, "identity changes from 1 to 2"),
        ({"customer": "bob"}, "order key changes from ann to bob"),
        ({"test": True}, "would be filtered"),
    ],
)
def test_an_edit_that_may_not_be_meant_gets_a_warning(changes, warning):
    (given,) = reviewed(**changes).warnings
    assert warning in given


def test_an_unreadable_original_still_has_a_key_to_compare():
    found = reviewed({"customer": "bob"}, address=None)
    assert (found.changes, found.empty) == (None, ["address"])
    assert "order key changes from bob to ann" in found.warnings[0]


def test_a_slip_that_makes_an_unreadable_telegram_free_text_gets_a_warning():
    telegrams = build(Settings())
    mended = arrival().replace(b"(ARR-", b"(DEP-").replace(b"RKSI-ZBTJ1604", b"RKSI1604-ZBTJ")
    broken = mended.replace(b"1604", b"16X4")
    assert review(telegrams, letter(1), broken, mended).warnings == []
    slip = review(telegrams, letter(1), broken, mended.replace(b"(DEP-", b"(DPE-"))
    assert "order key changes from CCA1234" in slip.warnings[0]
    assert "telegram.category" in slip.empty


def test_an_edit_of_a_telegram_shows_in_the_fields_of_its_text():
    found = review(build(Settings()), letter(1), arrival(), arrival(flight="CES9"))
    assert "telegram.body_data.callsign" in [change.field for change in found.changes]


@pytest.mark.parametrize(
    ("stored", "new", "differing"),
    [
        (b"a b\nc", b"a  b\r\nc\r\n", ([], [])),
        (b"a b c d e", b"x b c e \xff", ([b"a", b"d"], [b"x", b"\xff"])),
        (b"a a", b"a a a", ([], [b"a"])),
        (b"", b"a", ([], [b"a"])),
        (b"a " * 600 + b"z", b"b " * 600 + b"z", ([b"a " * 599 + b"a"], [b"b " * 599 + b"b"])),
    ],
    ids=range(5),
)
def test_only_the_words_that_differ_are_marked(stored, new, differing):
    sides = marked(stored, new)
    assert [b"".join(piece.content for piece in side) for side in sides] == [stored, new]
    assert tuple([it.content for it in side if it.differs] for side in sides) == differing


def test_a_cause_keeps_its_own_example():
    error = "row 7: expected a time, such as ZBAA0830; found 'RKSI16X4' at 12"
    assert wording(error) == "row #: expected a time, such as ZBAA0830; found '…' at #"
