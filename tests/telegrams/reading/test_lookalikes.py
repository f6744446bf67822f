"""Text that resembles another kind of telegram, and rare forms that are still standard."""

import pytest

from agents.telegrams.reading import Telegram, read

NOTAM = "(A0123/26 NOTAMN\nQ) EGTT/QFAXX/IV/NBO/A/000/999/5129N00028W005\nA) EGLL B) 2603201200\n"


def enveloped(text):
    return f"ZCZC ABC0123 201200\nFF EGLLZPZX\n201159 LFPGZPZX\n{text}\nNNNN"


@pytest.fixture
def only(now):
    def only(text):
        (item,) = read(text.encode(), now)
        assert isinstance(item, Telegram), item
        return item

    return only


@pytest.mark.parametrize(
    "item_e",
    [
        "MET SERVICE LIMITED (SEE AIP)\nMETAR NOT AVBL BTN 2200-0500.\nTAF NOT AVBL",
        "FUEL (JET A1)\nSVC NOT AVBL",
        "FILE AS FOLLOWS\n(FPL-BAW12-IS) AND CALL",
    ],
)
def test_a_notam_is_not_cut_at_a_line_that_looks_like_a_telegram(only, item_e):
    telegram = only(enveloped(f"{NOTAM}E) {item_e})"))
    assert telegram.category == "NOTAM"
    assert item_e in telegram.body


@pytest.mark.parametrize(
    "text",
    [
        "METAR NOT AVBL DUE TO EQUIPMENT FAILURE=",
        "TAF FOR EGLL WILL BE DELAYED=",
        "(DEP) MSG NOT RECEIVED FOR BAW12 PSE ADVISE",
    ],
)
def test_free_text_that_starts_with_a_types_name_has_no_category(only, text):
    assert only(enveloped(text)).category == ""


def test_a_sita_address_line_needs_no_priority(only):
    assert only("LHRKKBA JFKKKBA\n.CDGKKAF 201159\nMVT\nAF123/20.FGZCP.CDG").originator == "CDGKKAF"


def test_an_arrival_may_name_its_aerodrome_without_an_indicator(only):
    assert only("(ARR-HHE13-EHAM-1030 DEN HELDER)").body_data["arrival_time"] == "1030"


def test_a_channel_test_is_kept(only):
    assert only("ZCZC ABC0123 201200\nQJH RYRYRYRYRYRY\nNNNN").message_id == "ABC0123"


def test_a_bulletins_lead_line_is_no_report(only):
    bulletin = "SAUK31 EGRR 201200\nMETAR 201150Z\nEGLL 24010KT CAVOK 12/05 Q1015="
    report = only(bulletin).body_data
    assert (report["station"], report["wind"]["speed"]) == ("EGLL", 10)


def test_a_range_in_a_remark_is_no_amendment(only):
    change = only("(CHG-BAW12-EGLL1200-LFPG-0-18/RMK/VALID 20-21/03 TCAS)").body_data
    assert change["amended_field_18"] == "RMK/VALID 20-21/03 TCAS"
