"""Reads the notifications of Alertmanager's webhook.

An alarm is all the alerts whose labels differ at most in ``severity``. Prometheus has a rule for
each threshold, so a warning and a critical alert about one thing often fire together.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from typing import Any

from streamapp import PermanentError

log = logging.getLogger(__name__)

Alert = dict[str, Any]

DEFAULTS = {
    "on_refire": "reopen",
    "fields": {
        "severity": "labels.severity",
        "init_time": "startsAt",
        "clear_time": "endsAt",
        "services": "labels.service",
        "equipment": "labels.instance",
    },
    # Alertmanager's routes have chosen what deserves a ticket.
    "rules": {"status": ["firing"], "phase": [], "severity": []},
}
"""The settings that differ from those for a dashboard's messages."""

DETAILS = """\
{% for name, value in message.labels | dictsort %}
{{ name }} = {{ value }}{% endfor %}
{% for name, value in message.annotations | dictsort if value != description %}
{{ name }}: {{ value }}{% endfor %}

{{ message.generatorURL }}
"""
"""The end of each default template."""

_NEVER = datetime.min.replace(tzinfo=UTC)


def split(body: bytes) -> list[bytes]:
    """A notification for each alarm. What cannot be read stays whole, for `alerts_in` to refuse."""
    try:
        notification = json.loads(body)
    except (ValueError, RecursionError):
        return [body]
    if not (isinstance(notification, dict) and isinstance(notification.get("alerts"), list)):
        return [body]
    if isinstance(grouping := notification.get("groupLabels"), dict) and "severity" in grouping:
        _warn_of_grouping()
    alarms = defaultdict[object, list[object]](list)
    for place, alert in enumerate(notification["alerts"]):
        alarms[_id(alert) or place].append(alert)
    parts: list[object] = [{"alerts": alerts} for alerts in alarms.values()]
    if isinstance(left_out := notification.get("truncatedAlerts"), int) and left_out:
        parts.append({"alerts": [], "truncatedAlerts": left_out})
    return [json.dumps(part).encode() for part in parts]


def alarm(alerts: Sequence[Alert], rank: Callable[[Alert], int | None]) -> Alert:
    """The most severe alert that fires, or the last to resolve, with an id and a description."""

    def severity(alert: Alert) -> int:
        return -1 if (found := rank(alert)) is None else found

    if firing := [alert for alert in alerts if alert.get("status") != "resolved"]:
        chosen, dated = max(firing, key=severity), min(firing, key=_start)
    else:
        chosen = max(alerts, key=lambda alert: _moment(alert.get("endsAt")))
        dated = max(alerts, key=_start)
    notes = chosen["annotations"] if isinstance(chosen.get("annotations"), dict) else {}
    words = notes.get("summary"), notes.get("description"), chosen["labels"].get("alertname")
    return chosen | {
        "id": _id(chosen),
        "description": next(filter(None, words), ""),
        "annotations": notes,
        "startsAt": dated.get("startsAt"),
    }


def starts(notification: dict[str, Any]) -> tuple[datetime, ...]:
    """When each of the alarm's alerts began."""
    return tuple(map(_start, notification["alerts"]))


def alerts_in(notification: dict[str, Any]) -> list[Alert]:
    """Those of one alarm."""
    alerts = notification.get("alerts")
    if not isinstance(alerts, list):
        problem = 'it has no list of alerts, as format = "alertmanager" expects'
    elif not alerts and (left_out := notification.get("truncatedAlerts")):
        problem = (
            f"Alertmanager left {left_out!s:.20} alerts out of it, which get no ticket: "
            "remove max_alerts from its webhook_configs"
        )
    elif not alerts:
        problem = "it has no alerts"
    elif not all(ids := set(map(_id, alerts))):
        problem = "an alert has no labels"
    elif len(ids) > 1:
        problem = (
            "it is about several alarms, and must be split on its way into Kafka: "
            "send it uncompressed, by HTTP or another source with a bridge"
        )
    else:
        return alerts
    raise PermanentError(f"cannot read the notification: {problem}", kind="poison")


@cache
def _warn_of_grouping() -> None:
    log.warning(
        "Alertmanager groups by severity, so an alarm may count as cleared while it fires at "
        "another: take severity out of its group_by"
    )


def _id(alert: object) -> str | None:
    """Such as ``LinkDown-5f0c1d2e3a4b6978``. Markers are made from it, so it must never change."""
    if not (isinstance(alert, dict) and isinstance(labels := alert.get("labels"), dict) and labels):
        return None
    rest = json.dumps({key: labels[key] for key in labels.keys() - {"severity"}}, sort_keys=True)
    name = re.sub(r"[^A-Za-z0-9_]", "", str(labels.get("alertname", "")))[:60] or "alert"
    return f"{name}-{blake2b(rest.encode(), digest_size=8).hexdigest()}"


def _start(alert: Alert) -> datetime:
    return _moment(alert.get("startsAt"))


def _moment(text: object) -> datetime:
    try:
        time = datetime.fromisoformat(str(text))
    except ValueError:
        return _NEVER
    return time if time.tzinfo else time.replace(tzinfo=UTC)
