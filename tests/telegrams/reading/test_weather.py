from datetime import UTC, datetime

import pytest

METAR = "METAR ZBTJ 201200Z 27004MPS 9999 FEW030 12/M03 Q1018="


def test_a_metar_has_go_caatsm_shapes(telegram):
    text = "METAR COR KBOS 201154Z 27015G25KT 240V300 1 1/2SM -SHRA BKN008CB 02/M01 A2992 RMK AO2="
    found = telegram(text)
    assert (found.message_id, found.date_time) == ("KBOS-20250320115400", "250320115400")
    assert found.body == text
    assert found.body_data == {
        "type": "METAR",
        "station": "KBOS",
        "modifier": "COR",
        "issue_time": "2025-03-20T11:54:00Z",
        "obs_time": "2025-03-20T11:54:00Z",
        "raw_text": text,
        "wind": {
            "direction": 270,
            "speed": 15,
            "gust": 25,
            "unit": "KT",
            "variable": True,
            "variable_from": 240,
            "variable_to": 300,
        },
        "visibility": {"distance": 1.5, "unit": "SM"},
        "phenomena": [{"intensity": "-", "descriptor": "SH", "weather": "RA"}],
        "clouds": [{"type": "BKN", "altitude": 800, "modifier": "CB"}],
        "temperature": {"value": 2, "unit": "C"},
        "dewpoint": {"value": -1, "unit": "C"},
        "altimeter": {"value": 29.92, "unit": "A"},
        "remarks": "RMK AO2",
    }


@pytest.mark.parametrize(
    ("groups", "name", "expected"),
    [
        ("270105KT", "wind", {"direction": 270, "speed": 105, "unit": "KT"}),
        ("VRB08KMH", "wind", {"direction": 0, "speed": 8, "variable": True, "unit": "KMH"}),
        ("M1/4SM", "visibility", {"distance": 0.25, "unit": "SM", "modifier": "M"}),
        (
            "4000 1500NE",
            "visibility",
            {"distance": 1500, "unit": "M", "direction": "NE", "prevailing_distance": 4000},
        ),
        ("VV000", "clouds", [{"type": "VV", "altitude": 0}]),
        ("//////CB", "clouds", [{"type": "///", "modifier": "CB"}]),
        ("CAVOK //// Q////", "cavok", True),
        ("M02/", "temperature", {"value": -2, "unit": "C"}),
        ("Q1018 A3006", "altimeter", {"value": 1018, "unit": "QNH"}),
        ("RESN", "recent_phenomena", [{"weather": "SN"}]),
        ("WS ALL RWY", "wind_shear_runways", ["ALL RWY"]),
        ("9999 BECMG TL1300 NSC", "trends", [{"type": "BECMG", "until": "1300", "sky": "NSC"}]),
        ("NIL", "nil", True),
        ("VV///", "clouds", [{"type": "VV"}]),
        ("/////KT //// R16/////", "not_observed", ["/////KT", "////", "R16/////"]),
        ("Q1018 A3006", "second_altimeter", {"value": 30.06, "unit": "A"}),
        ("310P49MPS", "wind", {"direction": 310, "speed": 49, "modifier": "P", "unit": "MPS"}),
        (
            "31070GP99KT",
            "wind",
            {"direction": 310, "speed": 70, "gust": 99, "gust_modifier": "P", "unit": "KT"},
        ),
        (
            "WS015/310105KT",
            "wind_shear",
            {"direction": 310, "speed": 105, "unit": "KT", "altitude": 1500},
        ),
        ("35KM", "visibility", {"distance": 35000, "unit": "M"}),
        ("1/16SM", "visibility", {"distance": 0.0625, "unit": "SM"}),
        (
            "8000NDV",
            "visibility",
            {"distance": 8000, "unit": "M", "no_directional_variation": True},
        ),
    ],
)
def test_groups_are_decoded(telegram, groups, name, expected):
    found = telegram(f"SPECI ZBTJ 201210Z {groups}=")
    assert (found.category, found.body_data[name], found.warnings) == ("SPECI", expected, ())


@pytest.mark.parametrize("group", ["XYZZY", "R16/ABCD", "R16/3/////", "1/0SM", "SM", "11/2SM"])
def test_a_group_that_cannot_be_decoded_costs_only_a_warning(telegram, group):
    found = telegram(METAR.replace("9999", group))
    assert found.body_data["warnings"] == [f"unrecognized token: {group}"]
    assert found.body_data["altimeter"]["value"] == 1018


def test_reports_share_no_values(telegram):
    telegram(METAR.replace("MPS", "MPS 240V300")).body_data["clouds"][0]["altitude"] = 1
    again = telegram(METAR).body_data
    assert ("variable" in again["wind"], again["clouds"][0]["altitude"]) == (False, 3000)


def test_a_taf_has_periods_that_cross_the_year(telegram):
    found = telegram(
        "TAF AMD ZBTJ 311700Z 3118/0124 27004MPS 9999 TX05/0106Z\nFM010300 6000\n"
        "PROB30 TEMPO 0104/0108 SN\nFM011200 CAVOK PROB40 0120/0122 FG=",
        datetime(2024, 12, 31, 17, tzinfo=UTC),
    )
    periods = found.body_data["periods"]
    assert [(p["type"], p["valid_from"], p["valid_to"], p.get("probability")) for p in periods] == [
        ("MAIN", "2024-12-31T18:00:00Z", "2025-01-02T00:00:00Z", None),
        ("FM", "2025-01-01T03:00:00Z", "2025-01-01T12:00:00Z", None),
        ("TEMPO", "2025-01-01T04:00:00Z", "2025-01-01T08:00:00Z", 30),
        ("FM", "2025-01-01T12:00:00Z", "2025-01-02T00:00:00Z", None),
        ("PROB", "2025-01-01T20:00:00Z", "2025-01-01T22:00:00Z", 40),
    ]
    assert (found.body_data["modifier"], found.warnings) == ("AMD", ())


@pytest.mark.parametrize(
    ("time", "message_id"), [("312350", "ZBTJ-20250131235000"), ("010000", "ZBTJ-20250201000000")]
)
@pytest.mark.parametrize("received", ["01-31T23:55", "02-01T00:05", "02-10T00:00"])
def test_an_id_is_the_same_on_both_sides_of_a_month_end(telegram, time, message_id, received):
    received_at = datetime.fromisoformat(f"2025-{received}Z")
    assert telegram(METAR.replace("201200", time), received_at).message_id == message_id


@pytest.mark.parametrize(
    ("text", "message_id"),
    [
        (METAR.lower().removesuffix("="), "ZBTJ-20250320120000"),
        (METAR.removeprefix("METAR "), "ZBTJ-20250320120000"),
        (f"SACI31 ZBBB 201200 RRA\n{METAR}", "ZBTJ-20250320120000"),
        (f"GG ZBAAYMYX\n201201 ZBTJYMYX\n{METAR}", "ZBTJ-20250320120000"),
        (f"ZCZC KLA0001 201201\nGG ZBAAYMYX\n201201 ZBTJYMYX\n{METAR}\nNNNN", "KLA0001"),
        ("METAR ZBTJ NIL=", ""),
    ],
)
def test_a_report_is_read_wherever_it_stands(telegram, text, message_id):
    found = telegram(text)
    assert (found.category, found.message_id) == ("METAR", message_id)
    assert found.body_data["station"] == "ZBTJ"


def test_a_bulletin_loses_no_report(telegram):
    found = telegram("SPCI31 ZBBB 201200\nZBSJ ?=\nZBTJ 201200Z 0800 FG=\nZBAA NIL=")
    reports = [found.body_data, *found.body_data["further_reports"]]
    assert [(report.get("type"), report["raw_text"]) for report in reports] == [
        ("SPECI", "ZBTJ 201200Z 0800 FG="),
        ("SPECI", "ZBAA NIL="),
        (None, "ZBSJ ?="),
    ]
    assert found.message_id == "SPCI31-ZBBB-201200-20250320120000"


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("METAR ZBTJ NOON=", "METAR issue time"),
        ("METAR ZBTJ 329900Z 27004MPS=", "METAR issue time"),
        ("TAF 201100Z 2012/2112 9999=", "TAF station"),
    ],
)
def test_a_report_without_place_or_time_is_poison(poison, text, part):
    assert str(poison(text)).startswith(f"{part}: expected")


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("R16L/0400VP1500U", {"unit": "M", "max_modifier": "P", "trend": "U"}),
        ("R16L/M0400V1500FT", {"unit": "FT", "modifier": "M"}),
        ("R16L/0400V1500FT/D", {"unit": "FT", "trend": "D"}),
    ],
)
def test_a_runway_visual_range_may_vary_beyond_what_can_be_measured(telegram, group, expected):
    usual = {"runway": "16L", "visual_range": 400, "max_visual_range": 1500, "raw_text": group}
    assert telegram(METAR.replace("9999", group)).body_data["runways"] == [usual | expected]


@pytest.mark.parametrize("head", ["TAF ZBTJ 201700Z", "ZBTJ 201700Z", "TAF ZBTJ"])
def test_a_taf_from_before_2008_gives_hours_without_days(telegram, head):
    changes = "TEMPO 2024 0800 FG BECMG 2301 3000 PROB30 TEMPO 0206 1200 FM0930 CAVOK="
    periods = telegram(f"{head} 201818 27004MPS 9999 {changes}").body_data["periods"]
    assert [
        (period["valid_from"][8:16], period["valid_to"][8:16], period.get("visibility"))
        for period in periods
    ] == [
        ("20T18:00", "21T18:00", {"distance": 9999, "unit": "M"}),
        ("20T20:00", "21T00:00", {"distance": 800, "unit": "M"}),
        ("20T23:00", "21T01:00", {"distance": 3000, "unit": "M"}),
        ("21T02:00", "21T06:00", {"distance": 1200, "unit": "M"}),
        ("21T09:30", "21T18:00", None),
    ]


def test_in_todays_taf_only_whole_hundreds_are_a_visibility(telegram):
    periods = telegram("TAF ZBTJ 201100Z 2012/2112 TEMPO 0800 TEMPO 1418=").body_data["periods"]
    assert periods[1:] == [
        {"type": "TEMPO", "visibility": {"distance": 800, "unit": "M"}},
        {"type": "TEMPO", "valid_from": "2025-03-20T14:00:00Z", "valid_to": "2025-03-20T18:00:00Z"},
    ]


ENVELOPE = "ZCZC KLA0001 201201\nGG ZBAAYMYX\n201201 ZBTJYMYX\n{}\nNNNN"


@pytest.mark.parametrize("frame", ["{}", ENVELOPE])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"042 \r\r\nSACI31 ZBBB 201200\n{METAR}", {"sequence_number": "042"}),
        (f"SACI ZBBB 201200 RRA\n{METAR}", {"bulletin": "SACI ZBBB 201200 RRA"}),
        (f"00042\nSACI ZBBB 201200\n{METAR[6:]}", {"sequence_number": "00042"}),
        (f"SACI ZBBB 201200\nMTRZBT\n{METAR}", {"bulletin_subheading": "MTRZBT"}),
        (
            "ZBTJ 201200Z 6000 BR SCT020 12/09 Q1018=",
            {"visibility": {"distance": 6000, "unit": "M"}},
        ),
        ("ZBTJ 201200Z AUTO ///// Q1018 RMK WIND SENSOR IS OUT", {"modifier": "AUTO"}),
    ],
)
def test_a_report_is_read_however_it_begins(telegram, text, expected, frame):
    found = telegram(frame.format(text))
    assert (found.category, found.body_data["station"], found.warnings) == ("METAR", "ZBTJ", ())
    assert expected.items() <= found.body_data.items()


@pytest.mark.parametrize(
    "text", ["ZBTJ 201200Z RWY 16/34 CLSD", "ZBTJ 201200Z 1300 1400", "SACI ZBBB 201200\nTO FOLLOW"]
)
def test_text_that_only_begins_like_weather_stays_free_text(telegram, text):
    found = telegram(ENVELOPE.format(text))
    assert (found.category, found.body) == ("", text + "\n")
