"""Alertmanager as the source: its notifications, and then a real pair."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from agents.alarms import alertmanager as notifications
from agents.alarms.pipeline import Settings, build
from agents.alarms.reading import Reader
from agents.alarms.templates import Templates
from streamapp import PermanentError
from streamapp.settings.load import validate
from streamapp.stack.ports import claim
from tests.alarms.support import BEGAN, HOUR, BuiltinOffice, message
from tests.support.alertmanager import alertmanager
from tests.support.site import ROOT
from tests.support.waiting import eventually, until_equal

LINK = {"alertname": "LinkDown", "instance": "rt1.ams", "service": "GEANT-IP"}


def alert(severity="critical", began=BEGAN, ended=None, annotations={}, **labels):  # noqa: B006
    return {
        "status": "resolved" if ended else "firing",
        "labels": LINK | {"severity": severity} | labels,
        "annotations": {"summary": "Link down"} | annotations,
        "startsAt": began.isoformat(),
        "endsAt": ended.isoformat() if ended else "0001-01-01T00:00:00Z",
        "generatorURL": "http://prometheus.example.invalid/graph",
    }


def notification(*alerts, **more):
    return json.dumps({"version": "4", "status": "firing", "alerts": alerts} | more).encode()


def read(data, **settings):
    return Reader(Settings(format="alertmanager", **settings)).read(message(data))


def test_an_alert_is_an_alarm_whose_id_never_changes_and_ignores_severity():
    alarm = read(notification(alert()))
    assert alarm.identity == ("LinkDown-b042bb4d3c8338ca", "2026-04-02T10:15:30+00:00")
    assert (alarm.severity, alarm.description, alarm.clear_time) == ("critical", "Link down", None)
    assert (alarm.services, alarm.equipment) == (("GEANT-IP",), ("rt1.ams",))
    assert read(notification(alert("page", annotations={"summary": "Other"}))).id == alarm.id
    assert read(notification(alert(port="1"))).id != alarm.id


def test_a_notification_splits_into_alarms_and_a_bad_alert_costs_only_itself():
    alerts = alert(), "junk", alert(port="1"), alert("warning")
    parts = notifications.split(notification(*alerts, truncatedAlerts=3))
    assert [len(notifications.split(part)) for part in parts] == [1] * 4
    both, junk, other, cut = parts
    assert (read(both).severity, read(other).message["labels"]["port"]) == ("critical", "1")
    for part, complaint in {
        junk: "has no labels",
        cut: "left 3 alerts out.*max_alerts",
        notification(alert(), alert(port="1")): "several alarms, and must be split",
    }.items():
        with pytest.raises(PermanentError, match=complaint):
            read(part)


def test_grouping_by_severity_draws_one_warning(caplog):
    for labels, warnings in (
        ({"alertname": "A"}, 0),
        ({"severity": "a"}, 1),
        ({"severity": "b"}, 1),
    ):
        notifications.split(notification(alert(), groupLabels=labels))
        assert caplog.text.count("take severity out of its group_by") == warnings


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'{"alerts": [', "not JSON"),
        (b"[]", "not an object"),
        (b'{"id": 7, "status": "ACTIVE"}', "no list of alerts"),
        (notification(), "no alerts"),
        (notification({"labels": []}), "has no labels"),
        (notification({"labels": LINK}), "'status' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_notification_says_why(data, complaint):
    assert len(notifications.split(data)) < 2
    with pytest.raises(PermanentError, match=complaint):
        read(data)


def test_labels_and_annotations_reach_rules_groups_and_templates():
    settings = {
        "rules": {"labels": {"team": ["NOC"]}, "annotations": {"ticket": ["yes", ""]}},
        "group": {"by": ["labels.site.name", "annotations.cause"]},
        "templates": {"subject": "{{ message.labels.team }}: {{ message.annotations.cause }}"},
    }
    ours = alert(team="noc", annotations={"cause": "<b>{{ 1 }}"}, **{"site.name": "AMS"})
    alarm = read(notification(ours), **settings)
    assert alarm.group == ('["ams"]', '["<b>{{ 1 }}"]')
    templates = Templates(Settings(format="alertmanager", **settings).templates)
    note = templates.note(alarm, "m", "text")
    assert note.subject == "noc: <b>{{ 1 }} [m]"
    assert {"team = noc", "cause: <b>{{ 1 }}", ours["generatorURL"]} < set(note.text.split("\n"))
    for other in (alert(), alert(team="dba"), alert(team="noc", annotations={"ticket": "no"})):
        assert read(notification(other), **settings) is None


def test_the_format_needs_no_dashboard_and_no_broker_unless_they_are_named():
    plain = validate(Settings, {"format": "Alertmanager", "token": "secret"})
    assert (plain.source, plain.dashboard.enabled, plain.on_refire) == ("http", False, "reopen")
    assert "dashboard" not in [need.name for need in build(plain).needs]
    named = {"format": "alertmanager", "queue": "alerts", "dashboard": {"table": "alerts"}}
    settings = validate(Settings, named)
    assert (settings.source, settings.dashboard.enabled) == (None, True)


@pytest.fixture
def hear(site, start):
    """Handles notifications in turn, and gives the status of the only ticket after each."""

    async def hear(*groups, **settings):
        options = {"format": "alertmanager", "token": "secret", "dashboard.enabled": False}
        bench = await start(options | {"on_clear": "resolve"} | settings)
        statuses = []
        for number, alerts in enumerate(groups):
            if bench.message(data := notification(*alerts)).value:
                await bench.handle(data, f"origin-{number}")
            [(status,)] = await site.sql("SELECT status FROM desk_tickets")
            statuses.append(status)
        return statuses

    return hear


LATER, END = BEGAN + HOUR, BEGAN + 2 * HOUR
INHIBITED = (
    [alert("warning")],
    [alert("critical", LATER)],
    [alert("critical", LATER, END), alert("warning")],
    [alert("warning", BEGAN, END)],
)


async def test_a_ticket_stays_open_until_the_last_severity_resolves(hear):
    assert await hear(*INHIBITED) == ["open", "open", "open", "closed"]


async def test_a_severity_that_does_not_qualify_neither_holds_nor_clears_a_ticket(hear):
    brief = [alert("warning", END, END)]
    statuses = await hear(INHIBITED[1], brief, *INHIBITED[2:], **{"rules.severity": ["critical"]})
    assert statuses == ["open", "open", "closed", "closed"]


def manual(url, token_file):
    """The manual's settings for Alertmanager, with short waits."""
    page = (ROOT / "docs/pipelines/alertmanager.md").read_text()
    settings = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])
    settings["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    [hook] = settings["receivers"][0]["webhook_configs"]
    hook["url"], hook["http_config"]["authorization"]["credentials_file"] = url, str(token_file)
    # Only small groups repeat, to spare the time.
    often = {"matchers": ['alertname = "LinkDown"'], "repeat_interval": "1s"}
    settings["route"]["routes"] = [often]
    return settings


@pytest.mark.long
async def test_a_real_pair_that_delivers_everything_twice(site, tmp_path):
    (token := tmp_path / "token").write_text("a-secret-token\n")
    address, office = f"127.0.0.1:{claim(site.directory)}", BuiltinOffice(site)
    options = {
        "format": "alertmanager",
        "token_file": str(token),
        "group": {"by": ["labels.cause"]},
    }
    options |= {"on_clear": "resolve", "on_escalate": "priority"}
    site.configure({"pipelines.alarms": options, "ingress.addr": address})
    worker = await site.worker()
    settings = manual(f"http://{address}/pipelines/alarms", token)

    async def tickets():
        query = """
            SELECT status, array(
                SELECT split_part(subject, ':', 1) FROM desk_comments
                WHERE ticket_id = t.id ORDER BY id
            ) FROM desk_tickets t ORDER BY id
        """
        return await site.sql(query)

    async def repeated():
        done = await worker.metric("streamapp_messages_total", outcome="done")
        return done >= 4 and all(server.notifications() >= 2 for server in pair)

    with ExitStack() as servers:
        # They have lost each other, so that each sends everything.
        pair = [
            servers.enter_context(
                alertmanager(tmp_path / name, settings, "--cluster.settle-timeout=0s")
            )
            for name in "ab"
        ]

        def post(*alerts):
            for server in pair:
                server.post(alerts)

        began = datetime.now(UTC) - timedelta(minutes=1)
        post(alert("warning", began))
        await eventually(repeated)
        assert await tickets() == [("open", [])]
        post(alert("critical", began))
        await until_equal(tickets, [("open", ["Escalated"])])
        post(*(alert(it, began, datetime.now(UTC)) for it in ("warning", "critical")))
        await until_equal(tickets, [("closed", ["Escalated", "Cleared"])])
        post(alert("critical", began := datetime.now(UTC)))
        life = "open", ["Escalated", "Cleared", "Fired again"]
        await until_equal(tickets, [life])

        storm = [{"alertname": "PortDown", "cause": "power", "port": str(n)} for n in range(500)]
        pair[0].post([alert("major", began, **labels) for labels in storm])
        states = "SELECT firing, count(*) FROM alarm_states WHERE alarm_id LIKE 'Port%' GROUP BY 1"
        await until_equal(lambda: site.sql(states), [(True, 500)], timeout=120)
        pair[0].post([alert("major", began, datetime.now(UTC), **labels) for labels in storm])
        await until_equal(lambda: site.sql(states), [(False, 500)], timeout=120)
        await until_equal(tickets, [life, ("closed", ["Joined"] * 10 + ["Cleared"])])

    records = await site.records(site.topics("alarms").input)
    assert len({it.partition for it in records if it.key.startswith(b"PortDown")}) == 2
    [(_, subject), _] = await office.tickets()
    assert subject.startswith("warning alarm LinkDown-")
    assert await site.dead_letters("alarms") == []
