from datetime import UTC, datetime

import pytest

from agents.telegrams.identity import identify, row_uuid
from agents.telegrams.reading import Telegram, parse


@pytest.mark.parametrize(
    ("date_time", "received", "resolved"),
    [
        ("141605", "2026-03-14T16:05", "2026-03 141605"),
        ("150005", "2026-03-14T00:00", "2026-03 150005"),
        ("161605", "2026-03-14T16:05", "2026-02 161605"),
        ("312359", "2027-01-01T00:01", "2026-12 312359"),
        ("010001", "2026-12-31T23:59", "2027-01 010001"),
        ("301200", "2026-03-02T00:00", "2026-01 301200"),
        ("14160559", "2026-03-14T16:05", "2026-03 14160559"),
        ("260314160500", "2026-04-14T16:05", "260314160500"),
        ("001605", "2026-03-14T16:05", "2026-03-14 001605"),
        ("321605", "2026-03-14T16:05", "2026-03-14 321605"),
        ("1605", "2026-03-14T16:05", "2026-03-14 1605"),
    ],
)
def test_a_day_and_time_gets_its_month(date_time, received, resolved):
    telegram = Telegram(message_id="TMQ1", date_time=date_time)
    assert identify(telegram, datetime.fromisoformat(received)) == ("TMQ1", resolved)


def test_only_an_empty_part_of_the_pair_turns_the_check_off():
    received = datetime.fromisoformat("2026-03-14T16:05Z")
    assert identify(Telegram(message_id="TMQ1"), received, ["originator"]) == ()
    assert identify(Telegram(date_time="141605"), received) == ()
    assert all(identify(Telegram(message_id="A", date_time="B"), received, ["originator"]))


def test_row_ids_never_change():
    assert row_uuid("0" * 32, bytes(16)) == "521d0a21-8906-433a-881a-014c1e7ede85"


def test_a_report_its_correction_its_nil_and_a_forecast_of_one_minute_all_differ():
    received = datetime(2026, 3, 14, 12, 5, tzinfo=UTC)
    reports = [
        b"METAR ZBAA 141200Z 27005MPS 9999 FEW030 12/03 Q1018=",
        b"METAR COR ZBAA 141200Z 27005MPS 9999 FEW030 13/03 Q1018=",
        b"METAR ZBAA 141200Z NIL=",
        b"TAF ZBAA 141200Z 1412/1512 27005MPS 9999 FEW030=",
    ]
    assert [identify(parse(report, received), received) for report in reports] == [
        ("ZBAA-20260314120000", "260314120000", kind)
        for kind in ("METAR", "METAR COR", "METAR NIL", "TAF")
    ]
