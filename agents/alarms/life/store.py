"""Alarms and incidents in PostgreSQL.

Every change is one compare-and-set, so a worker that freezes or dies holds no lock on a group.
"""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import astuple

from agents.alarms.life.state import AlarmState, Course, Incident
from streamapp import Postgres, TransientError

_Result = TypeVar("_Result")

_STATE_COLUMNS = ", ".join(AlarmState.__struct_fields__)
_INCIDENT_COLUMNS = ", ".join(Incident.__struct_fields__)

_INCIDENT = f"""
    SELECT {_INCIDENT_COLUMNS},
           EXISTS (SELECT FROM alarm_states WHERE incident = $1 AND firing AND marker <> ALL($2))
    FROM alarm_incidents WHERE marker = $1
"""
_WITH_TICKET = "SELECT marker FROM alarm_incidents WHERE ticket = $1 ORDER BY began DESC LIMIT 1"
_STANDING = f"""
    SELECT {_STATE_COLUMNS},
           EXISTS (SELECT FROM alarm_intents WHERE marker = $1 AND state <> 'unsent'),
           (SELECT marker FROM alarm_incidents WHERE group_key = $2 AND began BETWEEN $3 AND $4
            ORDER BY began DESC LIMIT 1),
           (SELECT coalesce(max(group_number), 0) + 1 FROM alarm_incidents WHERE group_key = $2)
    FROM (SELECT) AS always LEFT JOIN alarm_states ON marker = $1
"""

_INSERT_INCIDENT = f"""
    INSERT INTO alarm_incidents ({_INCIDENT_COLUMNS})
    SELECT $1, $2 + 1, $3, $4, $5, $6, $7 WHERE {{condition}} ON CONFLICT DO NOTHING RETURNING true
"""
_UPDATE_INCIDENT = f"""
    UPDATE alarm_incidents
    SET ({_INCIDENT_COLUMNS}, updated_at) = ($1, $2 + 1, $3, $4, $5, $6, $7, now())
    WHERE marker = $1 AND version = $2 AND {{condition}} RETURNING true
"""
_GIVEN = "jsonb_populate_recordset(NULL::alarm_states, ${}) AS given"
_UNCHANGED = f"""NOT EXISTS (
    SELECT FROM {_GIVEN.format(8)}
    WHERE version <> coalesce((SELECT version FROM alarm_states WHERE marker = given.marker), 0)
)"""
_SAVE_STATES = f"""
    INSERT INTO alarm_states AS old ({_STATE_COLUMNS})
    SELECT {_STATE_COLUMNS.replace("version", "version + 1")} FROM {{source}}
    ON CONFLICT (marker) DO UPDATE SET ({_STATE_COLUMNS}, updated_at) =
        ({", ".join(f"excluded.{column}" for column in AlarmState.__struct_fields__)}, now())
    WHERE old.version + 1 = excluded.version
    RETURNING true
"""


def _saving_both(statement: str) -> str:
    states = _SAVE_STATES.format(source=f"saved, {_GIVEN.format(8)}")
    return f"WITH saved AS ({statement.format(condition=_UNCHANGED)}) {states}"


_SAVE_STATES_ALONE = _SAVE_STATES.format(source=_GIVEN.format(1))
_SAVE_INCIDENT_ALONE = _UPDATE_INCIDENT.format(condition="true")
_SAVE_WITH_NEW, _SAVE_WITH_OLD = _saving_both(_INSERT_INCIDENT), _saving_both(_UPDATE_INCIDENT)


class Standing(NamedTuple):
    """What is known of an alarm before its message is applied."""

    state: AlarmState
    ticketed: bool
    """Its first ticket has been written, or may have been."""
    group: str | None
    """The marker of a group that it could join."""
    next_group: int
    """The number of the one that it would begin."""


class Store(Postgres):
    def __init__(self) -> None:
        super().__init__(migrations=Path(__file__).with_name("migrations"), name="incidents")
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(self, name: str) -> asyncio.Lock:
        """Makes this worker's calls queue up, where all but one would lose a compare-and-set."""
        return self._locks.setdefault(name, asyncio.Lock())

    async def standing(
        self,
        marker: str,
        alarm_id: str,
        group_key: str | None = None,
        between: tuple[datetime | None, datetime | None] = (None, None),
    ) -> Standing:
        """In one query, since a storm asks it for every alarm. A group began ``between``."""
        [(*row, ticketed, group, number)] = await self.fetch(_STANDING, marker, group_key, *between)
        state = AlarmState(*row) if row[0] else AlarmState(marker, 0, alarm_id)
        return Standing(state, ticketed, group, number)

    async def look_up(
        self, marker: str, besides: Sequence[str] = ()
    ) -> tuple[Incident | None, bool]:
        """The incident, and whether any of its alarms fires, besides those of these states."""
        if (row := await self.fetchrow(_INCIDENT, marker, besides)) is None:
            return None, False
        *columns, course, others_firing = row
        incident = Incident(*columns)
        incident.course = msgspec.json.decode(course, type=Course)
        return incident, others_firing

    async def incident(self, marker: str) -> Incident:
        incident, _ = await self.look_up(marker)
        if incident is None:
            raise TransientError(f"the row of {marker} has vanished from alarm_incidents")
        return incident

    async def with_ticket(self, ticket: str) -> str | None:
        marker: str | None = await self.fetchval(_WITH_TICKET, ticket)
        return marker

    async def save(self, states: Sequence[AlarmState], incident: Incident | None = None) -> bool:
        """All or, if any has changed since it was read, none."""
        rows = msgspec.json.encode(states).decode()
        if incident is None:
            return bool(await self.fetchval(_SAVE_STATES_ALONE, rows))
        statement = _SAVE_WITH_OLD if incident.version else _SAVE_WITH_NEW
        return bool(await self.fetchval(statement, *_columns(incident), rows))

    async def update(self, marker: str, change: Callable[[Incident], _Result]) -> _Result:
        """Apply ``change`` to the incident as it is now, which may take several calls."""
        async with self.turn(marker):
            while True:
                result = change(incident := await self.incident(marker))
                if await self.fetchval(_SAVE_INCIDENT_ALONE, *_columns(incident)):
                    return result


def _columns(incident: Incident) -> tuple[Any, ...]:
    return *astuple(incident)[:-1], msgspec.json.encode(incident.course).decode()
