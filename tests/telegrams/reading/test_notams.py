import io

import pytest

from agents.telegrams.reading import parse, read, split_log

Q = "Q) ZBPE/QWULW/IV/BO/W/000/010/3907N11720E002"
ITEMS = f"{Q}\nA) ZBTJ B) 2503210100 C) 2503210900\n"
HEAD = f"A0417/25 NOTAMN\n{ITEMS}"
FIELDS = {
    "category": "NOTAM",
    "qualifiers": Q[3:],
    "location": "ZBTJ",
    "valid_from": "2503210100",
    "valid_to": "2503210900",
}
NUMBERED = FIELDS | {"notam_number": "A0417/25", "notam_type": "N"}
LIMITS = {"lower_limit": "SFC", "upper_limit": "900FT AGL"}
DOMESTIC = "!BTV 03/114 BTV TWY C CLSD 2503210100-2503210900"
ENVELOPE = "ZCZC KLA0417 200915\nGG ZBTJYNYX\n200914 ZBBBYNYX\n{}\nNNNN"


@pytest.mark.parametrize("frame", ["{}", "({})"])
@pytest.mark.parametrize("limits", ["", "\nF) SFC G) 900FT AGL", " F)SFC\nG)900FT AGL"])
@pytest.mark.parametrize(
    "text",
    [
        "KITES (CLASS G) NEAR THE PIER",
        "KITES (ABV TWY F) AND (TWY G) ONLY",
        "KITES (CLASS\nG) NEAR THE PIER",
        "KITES ABV TWY F) ALL DAY LONG",
        "KITES (CLASS G) 500FT AGL",
        "AVOID:\nA) PIER\nB) DOCK\nC) MAST\nD) DAM\nE) PARK\nF) ZOO\nG) FORT",
        "KITES (SEE CHART",
        "PART 139 RULES APPLY",
        "SEE THE SOURCE: AIP SUP 12",
    ],
)
def test_item_e_keeps_letters_that_are_part_of_its_text(telegram, text, limits, frame):
    found = telegram(frame.format(f"{HEAD}E) {text}{limits}"))
    expected = NUMBERED | {"text": " ".join(text.split())} | (LIMITS if limits else {})
    assert (found.body_data, found.warnings) == (expected, ())


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("D) DAILY (SEE ITEM E) E) KITES", {"schedule": "DAILY (SEE ITEM E)"}),
        ("D) DAILY (EXC SUN E) KITES", {"schedule": "DAILY (EXC SUN"}),
        ("E) KITES G) FL045", {"upper_limit": "FL045"}),
        ("E) KITES F) 300M AMSL", {"lower_limit": "300M AMSL"}),
        ("E) KITES F) DECK G) AS TOLD", {"lower_limit": "DECK", "upper_limit": "AS TOLD"}),
    ],
)
def test_the_items_around_the_text(telegram, items, expected):
    assert telegram(HEAD + items).body_data == NUMBERED | {"text": "KITES"} | expected


PART = {"part": "1", "parts": "3"}
FOOTER = "\nCREATED: 19 Mar 2025 08:10:00\nSOURCE: ZBBBYNYX"
ISSUED = {"created": "19 Mar 2025 08:10:00", "source": "ZBBBYNYX"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD.replace("ZBTJ", "ZBTJ PART 1 OF 3") + "E) KITES", PART),
        (HEAD.replace("NOTAMN", "NOTAMN PART 1 OF 3") + "E) KITES", PART),
        (f"{HEAD}E) PART 1 OF 3 KITES\nEND PART 1 OF 3", PART),
        (f"({HEAD}E) KITES\n//END PART 01//)", {"part": "01"}),
        (f"{HEAD}E) KITES{FOOTER}", ISSUED),
        (f"({HEAD}E) KITES){FOOTER}", ISSUED),
        (f"{HEAD}E) KITES\nF) SFC G) 900FT AGL\nEND PART 1 OF 3{FOOTER}", LIMITS | PART | ISSUED),
    ],
)
def test_part_markers_and_footers_have_keys_of_their_own(telegram, text, expected):
    found = telegram(text)
    assert (found.body_data, found.warnings) == (NUMBERED | {"text": "KITES"} | expected, ())


@pytest.mark.parametrize(
    "text",
    [
        f"({HEAD}E) KITES)\nPRINTED BY AIS",
        f"{HEAD}E) KITES F) SFC G) 900FT AGL\nPRINTED BY AIS",
        HEAD.replace("NOTAMN", "NOTAMN PRINTED BY AIS") + "E) KITES",
    ],
)
def test_other_text_outside_the_items_is_kept_with_a_warning(telegram, text):
    found = telegram(text)
    assert (found.body_data["text"], found.body_data["unread"]) == ("KITES", "PRINTED BY AIS")
    assert found.warnings == ("text outside the NOTAM's items: 'PRINTED BY AIS'",)


@pytest.mark.parametrize("frame", ["{}", ENVELOPE])
@pytest.mark.parametrize("gap", [" \r\n", " "])
@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("03/114 NOTAMN", {"notam_number": "03/114", "notam_type": "N"}),
        (
            "5/0417 NOTAMR 5/0390",
            {"notam_number": "5/0417", "notam_type": "R", "referenced_notam": "5/0390"},
        ),
        ("A0417/25", {"notam_number": "A0417/25"}),
    ],
)
def test_a_number_need_not_be_in_icaos_form(telegram, head, expected, gap, frame):
    text = frame.format(f"{head}{gap}{ITEMS}E) KITES")
    found = telegram(text)
    assert (found.body_data, found.content) == (FIELDS | {"text": "KITES"} | expected, text)


@pytest.mark.parametrize("head", ["", "03/114 NOTAMN\n"])
@pytest.mark.parametrize("qualifiers", ["ZBW/QMXLC/IV/M/A/000/999", "KZBW///////", "/QMXLC//M"])
def test_a_q_line_may_be_incomplete(telegram, head, qualifiers):
    data = telegram(f"{head}Q) {qualifiers}\nA) KBTV\nE) WX STN U/S\nTAF NOT AVBL").body_data
    assert (data["qualifiers"], data["text"]) == (qualifiers, "WX STN U/S TAF NOT AVBL")


@pytest.mark.parametrize("frame", ["{}", ENVELOPE])
@pytest.mark.parametrize(
    ("text", "changes"),
    [
        (DOMESTIC, {}),
        (DOMESTIC.replace("0900", "0900EST"), {"valid_to": "2503210900EST"}),
        (DOMESTIC.replace("-2503210900", "-\nPERM"), {"valid_to": "PERM"}),
        (DOMESTIC.replace("TWY C", "\nSVC TWR"), {"text": "SVC TWR CLSD"}),
        (DOMESTIC.replace("114", "114 (KBTV A0090/25)"), {"cross_reference": "KBTV A0090/25"}),
        (
            "!FDC 5/0417 BTV PART 1 OF 3 TWY C\nCLSD\n2503210100-2503210900\nEND PART 1 OF 3",
            PART | {"accountability": "FDC", "notam_number": "5/0417"},
        ),
    ],
)
def test_a_us_domestic_notam(telegram, text, changes, frame):
    found = telegram(frame.format(text))
    assert (found.category, found.warnings) == ("NOTAM", ())
    assert found.body_data == {
        "category": "NOTAM",
        "accountability": "BTV",
        "notam_number": "03/114",
        "location": "BTV",
        "text": "TWY C CLSD",
        "valid_from": "2503210100",
        "valid_to": "2503210900",
        **changes,
    }


def test_a_service_message_after_a_notam_is_a_telegram_of_its_own(now):
    items = read(b"Q) ZBW/QMXLC\nA) KBTV\nE) TWY D CLSD\nSVC QTA KLA0416", now)
    assert [item.category for item in items] == ["NOTAM", "SVC"]


def test_a_number_between_two_notams_goes_with_the_second(now):
    items = read(f"{DOMESTIC}\n03/115 NOTAMN\n{ITEMS}E) KITES".encode(), now)
    found = [(item.body_data["notam_number"], item.body_data["text"]) for item in items]
    assert found == [("03/114", "TWY C CLSD"), ("03/115", "KITES")]


LIST = [
    DOMESTIC,
    f"03/115 NOTAMN\n{ITEMS}E) KITES",
    f"03/116 NOTAMN\n{ITEMS}E) CRANE",
    "Q) ZBW/QMXLC\nA) KBTV\nE) TWY D CLSD",
    DOMESTIC.replace("114", "117"),
]


def test_a_log_of_notams_gives_each_as_a_telegram():
    pieces = split_log(io.BytesIO("\n\n".join(LIST).encode()))
    assert [piece.decode() for _, piece in pieces] == LIST


def test_a_list_of_notams_in_an_envelope_loses_none(telegram, now):
    first = telegram(ENVELOPE.format("\n".join(LIST))).body_data
    further = first.pop("further_notams")
    assert [first, *further] == [parse(text.encode(), now).body_data for text in LIST]
