"""Reads an alarm from a message, and decides whether it deserves a ticket."""

import json
import logging
import math
import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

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
    """The whole message, for templates."""
    cleared: bool = False
    """Its status says that it is over. Never set unless the settings follow an alarm's life."""
    rank: int | None = None
    """Its severity's place in the setting `severities`. None for an unknown one."""
    group: tuple[str, ...] = ()
    """What it has for each of `group.by`. Empty if it lacks any, and so joins no group."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.id, self.init_time.isoformat() if self.init_time else ""


class Reader:
    """Reads an `Alarm` from a message, by the configured fields and rules."""

    def __init__(self, settings: Settings) -> None:
        self._paths: dict[str, str] = settings.fields.model_dump()
        self._passed_over: set[str] = set()
        self._zone = settings.timezone
        self._clears = {it.casefold() for it in settings.clear_statuses if settings.follows}
        self._ranks = {it.casefold(): rank for rank, it in enumerate(settings.severities)}
        self._group_by = settings.group.by
        self._paths = {path: path for path in self._group_by} | self._paths
        self._rules = {
            field: {value.casefold() for value in values}
            for field, values in settings.rules.model_dump().items()
            if values
        }

    def read(self, message: Message) -> Alarm | None:
        """None for an alarm that does not qualify, whatever else is wrong with it.

        Only the id and the rules' fields can cost an alarm its ticket.
        """
        cleared = self._wording(message, "status").casefold() in self._clears
        if not (cleared or self.should_create_ticket(message)):
            return None
        return Alarm(
            self.alarm_id(message),
            self._wording(message, "status"),
            self._wording(message, "phase"),
            self._wording(message, "severity"),
            self._wording(message, "description"),
            self._time(message, "init_time"),
            self._time(message, "clear_time"),
            self._names(message, "services"),
            self._names(message, "equipment"),
            message.json,
            cleared,
            self._ranks.get(self._wording(message, "severity").casefold()),
            () if cleared else self._group(message),
        )

    def should_create_ticket(self, message: Message) -> bool:
        alarm_id = self.alarm_id(message)
        if objection := self.objection(message):
            log.debug("Alarm %s needs no ticket: %s", alarm_id, objection)
        return not objection

    def objection(self, message: Message) -> str | None:
        """The rule that filters the alarm, in words."""
        values = {field: self._text(message, field) for field in self._rules}
        for field, value in values.items():
            if value and value.casefold() not in self._rules[field]:
                allowed = ", ".join(sorted(self._rules[field])).upper()
                return f"its {field} is {value[:100]}, and rules.{field} allows {allowed}"
        # Filtering on a missing field would let one wrong setting drop every alarm in silence.
        for field, value in values.items():
            if not value:
                raise self._unusable(message, field, "a value for the rules to read")
        return None

    def alarm_id(self, message: Message) -> str:
        value = self._value(message, "id")
        # Such a number has been rounded, perhaps to the id of another alarm.
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
            raise self._unusable(message, "id", "an exact id: text, or digits without . or e")
        text = self._text(message, "id")
        if not (0 < len(text) <= MAX_ID_LENGTH and text.isprintable()):
            raise self._unusable(message, "id", f"an id of up to {MAX_ID_LENGTH} characters")
        return text

    def _value(self, message: Message, field: str) -> Any:
        value, path = message.json, self._paths[field]
        if not isinstance(value, dict):
            raise PermanentError("the body is JSON, but not an object", kind="poison")
        for step in [path] if path in value else path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def _text(self, message: Message, field: str) -> str:
        if (text := _as_text(self._value(message, field))) is None:
            raise self._unusable(message, field, "text or a number")
        return text

    def _wording(self, message: Message, field: str) -> str:
        value = self._value(message, field)
        return json.dumps(value, ensure_ascii=False) if (text := _as_text(value)) is None else text

    def _names(self, message: Message, field: str) -> tuple[str, ...]:
        value = self._value(message, field)
        names = [_as_text(item) for item in (value if isinstance(value, list) else [value])]
        if None in names:
            self._pass_over(message, field, "a list of names")
        return tuple(dict.fromkeys(filter(None, names)))

    def _group(self, message: Message) -> tuple[str, ...]:
        """Lists are alike if they have the same names, in any order and case."""
        shared = []
        for field in self._group_by:
            if not (names := {name.casefold() for name in self._names(message, field)}):
                self._pass_over(message, field, "a value for group.by")
                return ()
            shared.append(json.dumps(sorted(names)))
        return tuple(shared)

    def _time(self, message: Message, field: str) -> datetime | None:
        text = self._wording(message, field)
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
        self._pass_over(message, field, "a time such as 2026-04-02T10:15:30")
        return None

    def _pass_over(self, message: Message, field: str, expected: str) -> None:
        """Says so once for each field, since a sender that does it once does it always."""
        if field not in self._passed_over:
            self._passed_over.add(field)
            problem = self._unusable(message, field, expected)
            log.warning("Alarm %s goes on without a value: %s", self.alarm_id(message), problem)

    def _unusable(self, message: Message, field: str, expected: str) -> PermanentError:
        value = self._value(message, field)
        found = "missing" if value is None else reprlib.repr(value)
        key = f"fields.{field}" if field in Fields.model_fields else "group.by"
        return PermanentError(
            f"the field {self._paths[field]!r} is {found}: expected {expected}. "
            f"Correct the message, or pipelines.alarms.{key}",
            kind="poison",
        )


def _as_text(value: object) -> str | None:
    """7, 7.0 and "7" read alike, and so do null and NaN. None if the value is no scalar."""
    if isinstance(value, bool | list | dict):
        return None
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
