"""Reads an alarm from a message, and decides whether it deserves a ticket."""

import json
import logging
import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agents.alarms import alertmanager
from agents.alarms.paths import Document, Found, follow
from agents.alarms.settings import Fields, Settings
from streamapp import Message, PermanentError

log = logging.getLogger(__name__)

MAX_ID_LENGTH = 200

_NOT_YET = re.compile(r"0|(?:0001|9999)-.*")  # as many systems write it


@dataclass(frozen=True)
class Alarm:
    id: str
    status: str
    phase: str
    severity: str
    description: str
    init_time: datetime | None
    clear_time: datetime | None
    services: tuple[str, ...]
    equipment: tuple[str, ...]
    message: dict[str, Any]
    """The whole message, or Alertmanager's alert, for templates."""
    cleared: bool = False
    """Its status says that it is over. Never set unless the settings follow an alarm's life."""
    rank: int | None = None
    """Its severity's place in the setting `severities`. None for an unknown one."""
    group: tuple[str, ...] = ()
    """What it has for each of `group.by`. Empty if it lacks any, and so joins no group."""
    starts: tuple[datetime, ...] = ()
    """When each of its alerts began, from Alertmanager. An earlier message may have any of them."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.id, self.init_time.isoformat() if self.init_time else ""


class Reader:
    """Reads an `Alarm` from a message, by the configured fields and rules."""

    def __init__(self, settings: Settings) -> None:
        rules = settings.rules
        tags = {f"labels.{name}": values for name, values in rules.labels.items()}
        tags |= {f"annotations.{name}": values for name, values in rules.annotations.items()}
        self._alertmanager = settings.format == "alertmanager"
        self._group_by = settings.group.by
        self._paths = {path: path for path in (*self._group_by, *tags)} | dict(settings.fields)
        self._keys = dict.fromkeys(self._group_by, "group.by") | {it: f"rules.{it}" for it in tags}
        self._keys |= {field: f"fields.{field}" for field in Fields.model_fields}
        usual = dict(Settings(format=settings.format).fields)
        self._chosen = {field for field, path in settings.fields if path != usual[field]}
        self._passed_over: set[str] = set()
        self._zone = settings.timezone
        self._clears = {it.casefold() for it in settings.clear_statuses if settings.follows}
        self._ranks = {it.casefold(): rank for rank, it in enumerate(settings.severities)}
        self._rules = _folded({it: getattr(rules, it) for it in ("status", "phase", "severity")})
        self._tag_rules = _folded(tags)

    def read(self, message: Message) -> Alarm | None:
        """None for an alarm that does not qualify, whatever else is wrong with it.

        Only the id and the rules' fields can cost an alarm its ticket.
        """
        document = self._document(message)
        alarm_id = self._id(document)
        cleared = self._word(document, "status") in self._clears
        if self._alertmanager:  # an alert keeps its severity, so this one never had a ticket
            cleared = cleared and self._is_severe(document)
        if not cleared and (objection := self._objection(document)):
            log.debug("Alarm %s needs no ticket: %s", alarm_id, objection)
            return None
        return Alarm(
            alarm_id,
            self._wording(document, "status"),
            self._wording(document, "phase"),
            self._wording(document, "severity"),
            self._wording(document, "description"),
            self._time(document, "init_time"),
            self._time(document, "clear_time"),
            self._names(document, "services"),
            self._names(document, "equipment"),
            document,
            cleared,
            self._rank(document),
            () if cleared else self._group(document),
            alertmanager.starts(message.json) if self._alertmanager else (),
        )

    def objection(self, message: Message) -> str | None:
        """The rule that filters the alarm, in words."""
        return self._objection(self._document(message))

    def alarm_id(self, message: Message) -> str:
        return self._id(self._document(message))

    def _document(self, message: Message) -> Document:
        if not isinstance(document := message.json, dict):
            raise PermanentError("the body is JSON, but not an object", kind="poison")
        if not self._alertmanager:
            return document
        # Where only critical alerts qualify, a warning that goes on must not hide their end.
        alerts = alertmanager.alerts_in(document)
        return alertmanager.alarm([*filter(self._is_severe, alerts)] or alerts, self._rank)

    def _is_severe(self, alert: Document) -> bool:
        listed = self._rules.get("severity")
        return not listed or self._word(alert, "severity") in listed

    def _rank(self, document: Document) -> int | None:
        return self._ranks.get(self._word(document, "severity"))

    def _word(self, document: Document, field: str) -> str:
        return (_as_text(self._find(document, field).value) or "").casefold()

    def _objection(self, document: Document) -> str | None:
        values = {field: self._text(document, field) for field in self._rules}
        for field, value in values.items():
            if value and value.casefold() not in self._rules[field]:
                allowed = ", ".join(sorted(self._rules[field])).upper()
                return f"its {field} is {value[:100]}, and rules.{field} allows {allowed}"
        for path, listed in self._tag_rules.items():
            # An alert need not have every label. As in Prometheus, one that it lacks is empty.
            if (value := self._text(document, path)).casefold() not in listed:
                if not value:
                    self._report(document, path, "a value for the rules to read", "is filtered")
                return f"its {path} is {value[:100] or 'empty'}, which rules.{path} does not list"
        # Filtering on a missing field would let one wrong setting drop every alarm in silence.
        for field, value in values.items():
            if not value:
                raise self._unusable(document, field, "a value for the rules to read")
        return None

    def _id(self, document: Document) -> str:
        value = self._find(document, "id").value
        # Such a number has been rounded, perhaps to the id of another alarm.
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
            raise self._unusable(document, "id", "an exact id: text, or digits without . or e")
        text = self._text(document, "id")
        if not (0 < len(text) <= MAX_ID_LENGTH and text.isprintable()):
            raise self._unusable(document, "id", f"an id of up to {MAX_ID_LENGTH} characters")
        return text

    def _find(self, document: Document, field: str) -> Found:
        return follow(document, self._paths[field])

    def _value(self, document: Document, field: str) -> Any:
        """Of a field that an alarm can do without. A path that someone set should lead to it."""
        found = self._find(document, field)
        if found.blocked or (found.problem and field in self._chosen and field != "clear_time"):
            self._report(document, field, "a path that leads to a value")
        return found.value

    def _text(self, document: Document, field: str) -> str:
        if (text := _as_text(self._find(document, field).value)) is None:
            raise self._unusable(document, field, "text or a number")
        return text

    def _wording(self, document: Document, field: str) -> str:
        value = self._value(document, field)
        return json.dumps(value, ensure_ascii=False) if (text := _as_text(value)) is None else text

    def _names(self, document: Document, field: str) -> tuple[str, ...]:
        value = self._value(document, field)
        names = [_as_text(item) for item in (value if isinstance(value, list) else [value])]
        if None in names:
            self._report(document, field, "a list of names")
        return tuple(dict.fromkeys(filter(None, names)))

    def _group(self, document: Document) -> tuple[str, ...]:
        """Lists are alike if they have the same names, in any order and case."""
        shared = []
        for field in self._group_by:
            if not (names := {name.casefold() for name in self._names(document, field)}):
                self._report(document, field, "a value for group.by")
                return ()
            shared.append(json.dumps(sorted(names)))
        return tuple(shared)

    def _time(self, document: Document, field: str) -> datetime | None:
        text = self._wording(document, field)
        if not text or (field == "clear_time" and _NOT_YET.fullmatch(text)):
            return None
        with suppress(ValueError, OverflowError, OSError):
            if re.fullmatch(r"\d{13}", text):
                return datetime.fromtimestamp(int(text) / 1000, UTC)
            if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
                return datetime.fromtimestamp(float(text), UTC)
            time = datetime.fromisoformat(text.upper())
            if 1900 < time.year < 9000:  # leaves room for margins and offsets
                return time.replace(tzinfo=time.tzinfo or self._zone).astimezone(UTC)
        self._report(document, field, "a time such as 2026-04-02T10:15:30")
        return None

    def _report(
        self, document: Document, field: str, expected: str, fate: str = "goes on without a value"
    ) -> None:
        """Says so once for each field, since a sender that does it once does it always."""
        if field not in self._passed_over:
            self._passed_over.add(field)
            problem = self._unusable(document, field, expected)
            log.warning("Alarm %s %s: %s", self._id(document), fate, problem)

    def _unusable(self, document: Document, field: str, expected: str) -> PermanentError:
        value, problem, _ = self._find(document, field)
        found = problem or ("missing" if value is None else reprlib.repr(value))
        return PermanentError(
            f"the field {self._paths[field]!r} is {found}: expected {expected}. "
            f"Correct the message, or pipelines.alarms.{self._keys[field]}",
            kind="poison",
        )


def _folded(rules: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    return {field: {it.casefold() for it in values} for field, values in rules.items() if values}


def _as_text(value: object) -> str | None:
    """7, 7.0 and "7" read alike, and so do null and NaN. None if the value is no scalar."""
    if isinstance(value, bool | list | dict):
        return None
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
