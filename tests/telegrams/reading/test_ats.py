import pytest

PLAN = (
    "(FPL-CXA8101/A2317-IS\n-2B738/M-SDE2FG/LB1\n-ZSAM0700\n-K0830S0950 NUSPA W597\n IKATA\n"
    "-ZBTJ0210 ZBAA ZBSJ\n-{})"
)


def test_a_flight_plan_has_go_caatsm_names_and_plain_ones(telegram):
    found = telegram(PLAN.format("EET/ZSHA0020 ZBPE0140 DOF/250320 RMK/TCAS\n-E/0400 P/162"))
    assert found.warnings == ()
    assert found.body_data == {
        "category": "FPL",
        "flight_number": "CXA8101",
        "callsign": "CXA8101",
        "ssr_code": "A2317",
        "flight_rules_and_type": "IS",
        "flight_rules": "I",
        "flight_type": "S",
        "aircraft_id": "2B738/M",
        "aircraft": "2B738/M",
        "aircraft_count": "2",
        "aircraft_type": "B738",
        "wake_category": "M",
        "ssr_mode_and_code": "SDE2FG/LB1",
        "equipment": "SDE2FG/LB1",
        "radio_equipment": "SDE2FG",
        "surveillance_equipment": "LB1",
        "departure_airport": "ZSAM",
        "departure_time": "0700",
        "cruising_speed_and_level": "K0830S0950",
        "cruising_speed": "K0830",
        "cruising_level": "S0950",
        "route": "NUSPA W597 IKATA",
        "destination_and_total_time": "ZBTJ0210",
        "destination_airport": "ZBTJ",
        "estimated_arrival_time": "0210",
        "total_elapsed_time": "0210",
        "alternate_airport": "ZBAA ZBSJ",
        "other_info": "EET/ZSHA0020 ZBPE0140 DOF/250320 RMK/TCAS",
        "estimated_elapsed_time": "ZSHA0020 ZBPE0140",
        "date_of_flight": "250320",
        "remarks": "TCAS",
        "supplementary_info": "E/0400 P/162",
        "endurance": "0400",
        "persons_on_board": "162",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(DEP-B123/A0001-ZSAM0700-ZBTJ)", {"ssr_mode_and_code": "A0001", "destination": "ZBTJ"}),
        ("(DLA-B123-ZSAM0800-ZBTJ-0)", {"new_departure_time": "0800", "arrival_airport": "ZBTJ"}),
        ("(CNL-B123-ZSAM0700-ZBTJ-DOF/250320)", {"date_of_flight": "250320"}),
        ("(ARR-B123-ZSAM-ZBTJ0912)", {"departure_time": "", "destination_airport": None}),
        ("(ARR-B123-ZSAM-ZBTJ0912-0)", {"arrival_airport": "ZBTJ", "other_info": None}),
        (
            "(ARR-B123-ZSAM0700-ZBTJ-ZZZZ0930 TANGGU)",
            {"destination_airport": "ZBTJ", "arrival_airport_name": "TANGGU"},
        ),
        (
            "(CHGA/B002A/B001-B123-ZSAM0700-ZBTJ-0-8/IN-18/REG/B-123)",
            {"reference_data": "A/B001", "amended_field_8": "IN", "amended_field_18": "REG/B-123"},
        ),
        ("(CDN-B123-ZSAM-ZBTJ-14/VYK/0900F210)", {"amended_field_14": "VYK/0900F210"}),
        (
            "(EST-B123-ZSAM-3900N11700E/0850F290F250A-ZBTJ)",
            {"boundary_point": "3900N11700E", "cleared_level": "F290", "crossing_condition": "A"},
        ),
        (
            "(CPL-B123-IS-A320/M-S/C-ZSAM-VYK/0850S0890-M078S0890 DCT-ZBTJ-0)",
            {"aircraft_id": "B123", "aircraft_type": "A320", "boundary_time": "0850"},
        ),
        ("(ACP-B123-ZSAM-ZBTJ)", {"destination_airport": "ZBTJ"}),
        ("(LAMB/A007A/B002)", {"message_number": "B/A007", "reference_data": "A/B002"}),
        ("(RQP-B123-ZSAM-ZBTJ-0)", {"departure_airport": "ZSAM"}),
        ("(RQS-B123-ZSAM0700-ZBTJ-0)", {"departure_time": "0700"}),
        ("(SPL-B123-ZSAM0700-ZBTJ0210-0-E/0400 A/RED-WHITE)", {"aircraft_colour": "RED-WHITE"}),
        ("(RCF-B123-0812 128.3 VYK 0810 NIL)", {"last_contact_frequency": "128.3"}),
        (
            "(ALR-ALERFA/ZBAAZQZX/NO-CONTACT-B123-VG-C172/L-S/C-ZBTJ0100-N0100VFR DCT-ZBAA0100-0"
            "-E/0300-CLUB ZBTJZTZX 0110 118.1 CG 0109 NIL)",
            {"emergency_description": "NO-CONTACT", "callsign": "B123", "last_position": "CG"},
        ),
        (PLAN.format("REG/B-1234 RMK/NO-A/C DATA"), {"register": "B-1234", "endurance": None}),
        (PLAN.format("RMK/Call ops (24h) AND/OR x"), {"remarks": "Call ops (24h) AND/OR x"}),
        (PLAN.format("RMK/A DOF/250320 RMK/B"), {"remarks": "A B", "date_of_flight": "250320"}),
        (PLAN.format("SEL/ REG/B1 XYZ/2"), {"selcal_code": None, "register": "B1"}),
        (PLAN.format("RMK/A\nNNNN\nB"), {"remarks": "A NNNN B"}),
    ],
)
def test_standard_messages_are_read_without_warnings(telegram, text, expected):
    found = telegram(text)
    assert (found.category, found.warnings) == (text[1:4], ())
    assert {name: found.body_data.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "warning", "kept"),
    [
        ("(DEP-B123-ZSAM2599-ZBTJ)", "field 13", {"departure_time": "2599"}),
        ("(DEP-B123/A8888-ZSAM0700-ZBTJ)", "field 7", {"ssr_code": "A8888"}),
        ("(ARR-B123-ZSAM-ZBTJ)", "field 17", {"arrival_airport": "ZBTJ"}),
        ("(DLA-B123-ZSAM0800-ZBTJ0210)", "field 16", {"arrival_time": "0210"}),
        ("(ARR-B123-ZSAM-ZBTJ0912", "closing bracket", {"arrival_time": "0912"}),
        ("ARR-B123-ZSAM-ZBTJ0912)", "opening bracket", {"arrival_time": "0912"}),
        ("(ARR-B123-ZSAM-ZBTJ0912) TKS", "after the closing", {"arrival_time": "0912"}),
        ("(LAM-B123)", "more fields", {}),
        (PLAN.format("0").replace("-IS\n", ""), "field 8", {"aircraft_type": "B738"}),
        (PLAN.format("0").replace("/M", ""), "field 9", {"aircraft_id": "2B738"}),
        (PLAN.format("0").replace("K0830S0950 ", ""), "field 15", {"route": "NUSPA W597 IKATA"}),
        (PLAN.format("0").replace("A W", "A-W"), "field 15", {"destination_airport": "ZBTJ"}),
        (PLAN.replace("\n-{}", ""), "field 18", {"alternate_airport": "ZBAA ZBSJ"}),
    ],
)
def test_what_is_irregular_but_clear_is_kept_with_a_warning(telegram, text, warning, kept):
    found = telegram(text)
    (only_warning,) = found.warnings
    assert warning in only_warning
    assert kept.items() <= found.body_data.items()


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("(DEP)", "DEP field 7 (aircraft identification)"),
        ("(DEP-B123)", "DEP field 13 (departure aerodrome)"),
        ("(DEP-B123-ZS0700-ZBTJ)", "DEP field 13 (departure aerodrome)"),
        ("(CNL-B123-ZSAM)", "CNL field 16 (destination aerodrome)"),
        ("(ARR-B123-ZSAM-ZBTJ09", "ARR field 17 (arrival aerodrome)"),
        ("(CHG-B123-ZSAM-ZBTJ-0)", "CHG field 22 (amendment)"),
        ("(FPL-B123-IS-B73", "FPL field 9 (aircraft type)"),
    ],
)
def test_an_unusable_message_names_the_field(poison, text, field):
    error = poison(text)
    assert str(error).startswith(f"{field}: expected ")
    assert error.status == "body_error"


def test_a_notam_gives_its_items(telegram):
    found = telegram(
        "(A0102/25 NOTAMR A0090/25\nQ)ZBPE/QMRLC/IV/NBO/A/000/999\nA)ZBTJ B)2503201200 C)PERM\n"
        "E)RWY 16L CLSD: A) WIP (PHASE 2))"
    )
    assert found.body_data == {
        "category": "NOTAM",
        "notam_number": "A0102/25",
        "notam_type": "R",
        "referenced_notam": "A0090/25",
        "qualifiers": "ZBPE/QMRLC/IV/NBO/A/000/999",
        "location": "ZBTJ",
        "valid_from": "2503201200",
        "valid_to": "PERM",
        "text": "RWY 16L CLSD: A) WIP (PHASE 2)",
    }


@pytest.mark.parametrize("text", ["SVC QTA RPT KLA0416", "ZCZC KLA0418 200920\nCH\nNNNN"])
def test_service_messages_and_channel_checks_are_svc(telegram, text):
    assert telegram(text).category == "SVC"
    assert telegram(text.lower()).body_data == telegram(text).body_data
