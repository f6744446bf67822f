"""Messages, rules, templates, matching and settings: all that needs no server."""

import json
import math
import re
from types import SimpleNamespace

import pytest

from agents.alarms import Maintenance, TicketError
from agents.alarms.maintenance import best_match
from agents.alarms.markers import marker_for
from agents.alarms.pipeline import Settings, build
from agents.alarms.reading import Reader
from agents.alarms.templates import Templates
from streamapp import PermanentError, SetupError
from streamapp.settings.load import validate
from tests.alarms.support import BEGAN, HOUR, body, message


def read(data, **settings):
    return Reader(Settings(**settings)).read(message(data))


@pytest.mark.parametrize(
    "changes",
    [
        {"id": "7"},
        {"id": 7.0},
        {"status": " active "},
        {"init_time": "2026-04-02 10:15:30.000"},
        {"init_time": "2026-04-02t10:15:30z"},
        {"init_time": "2026-04-02T12:15:30+02:00"},
        {"init_time": BEGAN.timestamp()},
        {"init_time": int(BEGAN.timestamp() * 1000)},
        {"clear_time": 0},
        {"clear_time": "0001-01-01T00:00:00Z"},
        {"description": ..., "services": "one", "equipment": None},
    ],
)
def test_spellings_of_one_alarm_share_an_identity(changes):
    assert read(body(**changes)).identity == ("7", "2026-04-02T10:15:30+00:00")


def test_a_time_without_an_offset_is_in_the_configured_zone():
    assert read(body(), timezone="Europe/Amsterdam").init_time == BEGAN - 2 * HOUR


@pytest.mark.parametrize(
    "changes",
    [
        {"status": "CLEAR", "severity": ...},
        {"phase": "PENDING"},
        {"severity": "LOW", "init_time": "?"},
    ],
)
def test_an_alarm_that_fails_a_rule_is_filtered(changes):
    assert read(body(**changes)) is None


def test_fields_and_rules_are_settings():
    data = json.dumps({"alarm": {"key": "x", "level": 1}}).encode()
    fields = {"id": "alarm.key", "severity": "alarm.level"}
    rules = {"status": [], "phase": [], "severity": "1, 2"}
    assert read(data, fields=fields, rules=rules).identity == ("x", "")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'{"id": 7', "not JSON"),
        (b"[7]", "not an object"),
        (body(...), "'id' is missing"),
        (body(True), "'id' is True"),
        (body("7\x00"), "expected an id"),
        (body("7" * 201), "expected an id"),
        (body(phase=...), "fields.phase"),
        (body(severity=math.nan), "fields.severity"),
        (body(17870000000001001.0), "an exact id"),
        (body(float(2**53)), "an exact id"),
        (body(7.10), "an exact id"),
        (body(math.nan), "an exact id"),
    ],
)
def test_an_unusable_message_says_why(data, complaint):
    with pytest.raises(PermanentError, match=complaint) as raised:
        read(data)
    assert raised.value.kind == "poison"


@pytest.mark.parametrize("id", [17870000000001001, 10**30, float(2**53 - 1)])
def test_a_large_id_is_read_exactly(id):
    assert read(body(id)).id == str(int(id))


@pytest.mark.parametrize(
    ("field", "value", "reading"),
    [
        ("clear_time", "9999-12-31T23:59:59", None),
        ("clear_time", False, None),
        ("clear_time", -1, None),
        ("clear_time", math.inf, None),
        ("init_time", "02/04/2026", None),
        ("init_time", "0001-01-01T00:00:00", None),
        ("init_time", {"seconds": 1}, None),
        ("description", {"en": "Link down"}, '{"en": "Link down"}'),
        ("description", math.nan, ""),
        ("description", "\ud800", "\ud800"),
        ("services", [{"name": "x"}, math.nan, "y"], ("y",)),
        ("equipment", {"name": "x"}, ()),
        ("phase", ["a"], '["a"]'),
    ],
)
def test_only_the_id_and_the_rules_fields_can_cost_a_ticket(field, value, reading):
    alarm = read(body(**{field: value}, loss=math.nan), rules={"phase": []})
    assert getattr(alarm, field) == reading
    assert Templates(Settings().templates).note(alarm, "m", "text").text.encode()


def test_a_value_that_is_passed_over_is_logged_once(caplog):
    reader = Reader(Settings())
    for _ in range(2):
        reader.read(message(body(init_time="soon", clear_time="9999-12-31")))
    [warning] = caplog.messages
    assert "'init_time' is 'soon'" in warning


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("circuits", "'circuits' is missing"),
        ("impact.servises", "missing, since impact has no 'servises'"),
        ("impacts.services", "missing, since the message has no 'impacts'"),
        ("impact.services.name", r"out of reach, since impact.services is \[.*not an object"),
        ("impact.services[0]", "missing, since impact has no"),
        ("description.text", "out of reach, since description is 'Link down'"),
    ],
)
def test_a_path_that_cannot_be_followed_is_reported(path, complaint, caplog):
    data = body(impact={"services": [{"name": "GEANT-IP"}]})
    for field in ("id", "severity"):
        with pytest.raises(PermanentError, match=f"{complaint}.*fields.{field}$"):
            read(data, fields={field: path})
    for field in ("services", "init_time", "description"):
        assert not getattr(read(data, fields={field: path}), field)
        assert re.search(f"{complaint}.*fields.{field}$", caplog.messages[-1])


def test_what_an_alarm_may_lack_is_not_reported(caplog):
    fields = {"services": "impact.services", "equipment": "a.b.c", "clear_time": "times.end"}
    data = body(description=..., impact=None, a={"b.c": "rt1.ams"}, times={})
    assert (read(data, fields=fields).equipment, caplog.messages) == (("rt1.ams",), [])


def test_the_form_of_a_marker_never_changes():
    assert marker_for("production", "67890") == "alarm-67890-051ddd4c8bd2"
    assert marker_for("production", "A/b") != marker_for("production", "a.b")


def test_templates_reach_the_whole_message_and_stay_within_limits():
    settings = Settings(templates={"subject": "{{ message.site }}\n{{ message.no.such }}{{ id }}"})
    alarm = read(body(site="AMS", description="x" * 100_000))
    note = Templates(settings.templates).note(alarm, "m", "text")
    assert (note.subject, len(note.text)) == ("AMS 7 [m]", 30_000)

    failing = Templates(Settings(templates={"text": "{{ id + 1 }}"}).templates)
    with pytest.raises(TicketError, match=r"templates\.text"):
        failing.note(alarm, "m", "text")


async def match(works, margin=0, **changes):
    async def maintenance(start, end):
        return works

    return await best_match(
        SimpleNamespace(maintenance=maintenance), read(body(**changes)), BEGAN, margin
    )


async def test_the_best_match_shares_most_then_is_shortest_then_is_oldest():
    ranking = [
        Maintenance("50", BEGAN, None, ["geant-ip"], ["RT1.ams"]),
        Maintenance("9", BEGAN, BEGAN + HOUR, ["GEANT-IP"]),
        Maintenance("10", BEGAN, BEGAN + HOUR, [], ["rt1.ams"]),
        Maintenance("1", BEGAN, BEGAN + 2 * HOUR, ["GEANT-IP"]),
    ]
    for n, best in enumerate(ranking):
        assert await match(ranking[n:][::-1]) == best.ticket


async def test_later_maintenance_matches_only_by_a_margin_or_a_clear_time():
    later = [Maintenance("1", BEGAN + HOUR, None, ["GEANT-IP"])]
    assert await match(later) is None
    assert await match(later, margin=3600) == "1"
    assert await match(later, clear_time="2026-04-02T12:00:00") == "1"


RT = {"url": "http://127.0.0.1:1", "token": "token"}


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({"desk": "rt"}, "needs rt.url"),
        ({"rt": RT}, 'add desk = "rt"'),
        ({"desk": "rt", "rt": RT}, "installation ="),
        ({"desk": "jira"}, "module:factory"),
        ({"desk": "no.such:desk", "installation": "x"}, "No module named"),
        ({"desk": "builtins:dict", "installation": "x"}, "must return"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"templates": {"subject": "{{ id"}}, "templates.subject, line 1"),
        ({"templates": {"text": "{{ desc }}"}}, "desc is unknown"),
        ({"dashboard": {"grace": "1m"}, "retry": {"max_deliver": 1}}, "needs a retry"),
    ],
)
def test_wrong_settings_stop_the_start(section, complaint):
    with pytest.raises(SetupError, match=complaint):
        build(validate(Settings, section))
