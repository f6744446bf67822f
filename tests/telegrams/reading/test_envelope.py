import pytest

from agents.telegrams.reading import Unreadable, validate

ARR = "(ARR-CXA8101-ZSAM-ZBTJ0912)"
HEADER = "ZCZC KLA0417 200915\nFF ZBTJZPZX ZBAAZQZX\n200914 ZSAMZTZX\n"
FULL = ("KLA0417", "200915", "FF", "ZBTJZPZX", "ZBAAZQZX", "200914", "ZSAMZTZX")
PLAN = "(FPL-CXA8101-IS\n-B738/M-S/C\n-ZSAM0700\n-K0830S0950 DCT\n-ZBTJ0210\n-0)"


def envelope(telegram):
    return (
        telegram.message_id,
        telegram.date_time,
        telegram.priority_indicator,
        telegram.primary_address,
        telegram.secondary_addresses,
        telegram.originator_date_time,
        telegram.originator,
    )


WHOLE = f"{HEADER}{ARR}\nNNNN"
SAME = {
    "plain": WHOLE,
    "CR CR LF": WHOLE.replace("\n", "\r\r\n"),
    "CR alone": WHOLE.replace("\n", "\r"),
    "blank lines": WHOLE.replace("\n", "\n\n\n"),
    "indented": "\t" + WHOLE.replace("\n", "  \n    "),
    "wide spaces": WHOLE.replace(" ", "   "),
    "no-break spaces": WHOLE.replace(" ", "\xa0"),
    "byte-order mark": "\ufeff" + WHOLE,
    "lower case": WHOLE.lower(),
    "typographic dashes": WHOLE.replace("-", "\u2013"),
    "terminal colours": WHOLE.replace("ZCZC", "\x1b[1;31mZCZC\x1b[0m").replace("-Z", "\x1b[m-Z"),
    "one line": WHOLE.replace("\n", " "),
    "no start": WHOLE.removeprefix("ZCZC "),
    "no ending": WHOLE.removesuffix("NNNN"),
    "ending on the text's line": f"{HEADER}{ARR}NNNN",
    "start on its own line": WHOLE.replace("ZCZC ", "ZCZC\n"),
    "noise before the start": "~x" + WHOLE,
    "extras": WHOLE.replace("200915", "200915 CH2").replace("ZSAMZTZX", "ZSAMZTZX REF77"),
    "two address lines": WHOLE.replace(" ZBAAZQZX", "\nZBAAZQZX"),
    "AD line": WHOLE.replace(" ZBAAZQZX", "").replace("(", "AD ZBAAZQZX\n("),
    "IA-5": f"\x01{HEADER[5:]}\x02{ARR}\r\n\x0b\x03",
    "IA-5 with bells": f"\x01{HEADER[5:-1]}\x07\x07\x07\x07\x07\r\n\x02{ARR}\x0b\x03",
    "duplicate mark": WHOLE.replace("(", "DUPE\n("),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_every_form_of_an_envelope_gives_the_same_fields(telegram, text):
    found = telegram(text)
    assert envelope(found) == FULL
    assert found.body_data == telegram(ARR).body_data
    assert found.content == text


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", ("",) * 7),
        ("ZCZC KLA417\nGG ZBTJZPZX\n", ("KLA417", "", "GG", "ZBTJZPZX", "", "", "")),
        ("ZCZC KLA417 20091533\n", ("KLA417", "20091533", "", "", "", "", "")),
        ("KLA417 200915\n", ("KLA417", "200915", "", "", "", "", "")),
        ("ZCZC\nFF ZBTJZPZX\n200914 ZSAMZTZX\n", ("", "", "FF", "ZBTJZPZX", "", *FULL[5:])),
        ("200914 ZSAMZTZX\n", ("", "", "", "", "", *FULL[5:])),
        ("FF ZBTJZPZX\nZBAAZQZX\n", ("", "", "FF", "ZBTJZPZX", "ZBAAZQZX", "", "")),
        ("QD PEKUD1E\n.XMNUOMF 200914/X\n", ("", "", "QD", "PEKUD1E", "", "200914", "XMNUOMF")),
        (
            "ZCZC A1 200915\nQU TSNZPCA\n.\nQU PEKUDCA TSNUOCA\n.XMNUOMF 200914\n",
            ("A1", "200915", "QU", "TSNZPCA", "PEKUDCA TSNUOCA", "200914", "XMNUOMF"),
        ),
        (
            f"{HEADER}QU PEKUDCA\n.XMNUOMF 200910\n",
            (*FULL[:4], "ZBAAZQZX PEKUDCA", "200910", "XMNUOMF"),
        ),
    ],
)
def test_parts_of_an_envelope_may_be_absent(telegram, header, expected):
    found = telegram(header + ARR)
    assert (envelope(found), found.category) == (expected, "ARR")


@pytest.mark.parametrize(
    "text",
    [
        "RUNWAY   34L   CLOSED\nUNTIL 1200",
        f"PLEASE CHECK THIS PLAN\n{PLAN}",
        f"CXA8101\n{PLAN}",
        f"YOUR COPY\nFF ZBAAZQZX\n200800 ZSAMZPZX\n{PLAN}",
        "(DEPARTURES ARE DELAYED)",
        "(XYZ-CXA8101-ZSAM)",
        "ARR-TIME TO FOLLOW",
        "METAR FROM ZBTJ IS LATE",
        "TAF NOT AVAILABLE",
        "RECEIVED\nTHANKS",
        "跑道关闭",
    ],
)
@pytest.mark.parametrize("header", [HEADER, "QU PEKUDCA\n.XMNUOMF 200914\n"])
def test_other_text_in_an_envelope_is_kept_without_a_category(telegram, header, text):
    found = telegram(f"{header}{text}\nNNNN")
    assert (found.category, found.body_data, found.body) == ("", None, text + "\n")


def test_a_long_telegram_is_read(telegram):
    assert len(telegram(HEADER + "LINE OF TEXT\n" * 4000 + "NNNN").body) == 52_000


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", None, "empty"),
        (b" \r\n", None, "empty"),
        (b"hello there", "header_error", "expected an address line"),
        (b"NO MESSAGE TODAY", "header_error", "expected an address line"),
        (b"ZCZC KLA0417 200915\nNNNN", "header_error", "expected a message"),
        (f"{HEADER}NNNN".encode(), "body_error", "expected a message"),
        (b"ZCZC " + b"A" * 99 + b"\n" + ARR.encode(), "header_error", "heading: expected"),
        (WHOLE.encode().replace(b"8101", b"\x00"), "header_error", "NUL at byte 65"),
        (WHOLE.encode().replace(b"8101", b"\xe9"), "header_error", "0xE9 at byte 65"),
        (WHOLE.encode("utf-16"), "header_error", "UTF-16"),
        (bytes(range(14, 26)) * 5, "header_error", "binary"),
        (HEADER.encode() + b"TEXT\n" * 14_000, "header_error", "at most 65,536 bytes"),
        (WHOLE.encode() * 12_000, "header_error", "1,048,576"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_input_is_poison_with_its_cause(poison, body, status, cause):
    error = poison(body)
    assert (error.kind, error.status) == ("poison", status)
    assert cause in str(error)
    assert "\0" not in error.content


def test_poison_carries_what_its_raw_row_needs(poison):
    text = f"{HEADER}(DEP-CXA8101)\nNNNN"
    error = poison(text)
    assert (error.content, error.message_id, error.category) == (text, "KLA0417", "DEP")


@pytest.mark.parametrize(
    "text",
    [
        WHOLE,
        ARR,
        WHOLE.replace("200915", "20091559"),
        "QU PEKUD1E\n.XMNUOMF 200914\nTEXT",
        "METAR ZBTJ 201200Z 00000MPS CAVOK 10/01 Q1020=",
    ],
)
def test_validation_passes_what_go_caatsm_wrongly_refused(telegram, text):
    assert validate(telegram(text)) is None


@pytest.mark.parametrize(
    ("text", "error_type", "field"),
    [
        (WHOLE.replace("FF", "XX"), "priority_indicator", "priority_indicator"),
        (WHOLE.replace("ZBTJZPZX", "ZBTJZ"), "icao_address", "primary_address"),
        (WHOLE.replace("ZSAMZTZX", "ZSAMZTZXY"), "icao_address", "originator"),
        (WHOLE.replace("200915", "320915"), "datetime", "date_time"),
        (WHOLE.replace("200914", "200961"), "datetime", "originator_date_time"),
        (WHOLE.replace("2009", "2025"), "multiple_errors", "originator_date_time"),
    ],
)
def test_validation_names_what_is_malformed(telegram, text, error_type, field):
    with pytest.raises(Unreadable, match=f"{field}: expected") as raised:
        validate(telegram(text))
    error = raised.value
    assert (error.status, error.error_type, error.content) == ("aftn_error", error_type, text)
