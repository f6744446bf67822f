from datetime import UTC, datetime, timedelta

import pytest

from streamapp.settings.bounds import START, Time, parse_bound, parse_time

MOMENT = datetime(2026, 4, 2, 10, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-04-02T10:15Z", Time(MOMENT)),
        (" 2026-04-02t10:15:00.000z\n", Time(MOMENT)),
        ("2026-04-02T12:15+02:00", Time(MOMENT)),
        ("2026-04-02 12:15:00+02", Time(MOMENT)),  # as psql prints it
        ("2026-04-02 12:15:00 +0200", Time(MOMENT)),  # as ls and git do
        ("2026-04-02 10:15:00 UTC", Time(MOMENT)),  # as our own commands do
        ("20260402T101500Z", Time(MOMENT)),
        ("2026-04-02 10:15", Time(MOMENT, zone_assumed=True)),
        ("2026-04-02", Time(MOMENT.replace(hour=0, minute=0), zone_assumed=True)),
        ("1900-01-01T00:00Z", Time(START)),
        ("Start", Time(START)),
        ("0", 0),
        ("1500", 1500),
        ("0:1500, 1:1620", {0: 1500, 1: 1620}),
        ("3=7", {3: 7}),
        ("0:5", {0: 5}),
    ],
)
def test_a_bound_is_read_as_people_write_it(text, expected):
    assert parse_bound(text) == expected


@pytest.mark.parametrize(
    "text", ["2h", "120m", "1h60m", "2h ago", "-2H", "2 hours", "1 Hr 60 mins ago"]
)
def test_an_age_counts_back_from_now(text):
    before = datetime.now(UTC)
    at = parse_time(text).at
    assert before <= at + timedelta(hours=2) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "expected a time"),
        ("yesterday", "expected a time"),
        ("02/04/2026", "expected a time"),
        ("2026-04-02 12:15 CEST", "expected a time"),
        ("2026-04-02+02:00", "expected a time"),
        ("2026-13-01", "expected a time"),
        ("1 month", "expected a time"),
        ("-5", "expected a time"),
        ("9" * 5000, "expected a time"),
        ("99999999999d", "expected a time"),
        ("02:30", "time of day"),
        ("0:1,0:2", "twice"),
    ],
)
def test_what_is_unclear_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_bound(text)


def test_a_date_at_the_end_of_a_range_includes_its_day():
    last = MOMENT.replace(hour=23, minute=59, second=59, microsecond=999_999)
    assert parse_time("2026-04-02", end=True) == Time(last, zone_assumed=True)
    assert parse_bound("2026-04-02 UTC", end=True) == Time(last)
    assert parse_time("2026-04-02T10:15Z", end=True) == Time(MOMENT)


@pytest.mark.parametrize(
    ("text", "hour"), [("08:00", 8), ("8:00 UTC", 8), ("23:00:00", 23), ("00:00+02:00", 22)]
)
def test_a_time_of_day_is_the_latest_that_has_passed(text, hour):
    before = datetime.now(UTC)
    at = parse_time(text).at
    assert (at.hour, at.minute, at.second, at.microsecond) == (hour, 0, 0, 0)
    assert before - timedelta(days=1) < at <= datetime.now(UTC)


def test_a_bare_number_is_no_time():
    with pytest.raises(ValueError, match="an age such as 2h"):
        parse_time("1500")
