"""Applies messages to their incident. Those that wait for one incident share one write.

A storm's alarms all change one row. One at a time, they could go no faster than its commits.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from agents.alarms.life.state import AlarmState, Incident
from agents.alarms.life.store import Store


class Recorded(NamedTuple):
    incident: Incident | None
    changed: bool
    joined: bool = False
    """The alarm is new to the incident."""


@dataclass(eq=False)
class Entry:
    state: AlarmState
    """After it has heard the message."""
    was_firing: bool
    """In this incident, as it is stored."""
    apply: Callable[[AlarmState, Incident, bool], bool]
    """Is told whether any other alarm of the incident fires, and says whether it changed either."""
    outcome: Recorded | Exception | None = None


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[Entry, str] = {}

    async def enter(self, chosen: Incident, entry: Entry) -> Recorded | None:
        """None if the state must be read again, and the incident chosen afresh."""
        waiting, marker = self._waiting, chosen.marker
        waiting[entry] = marker
        try:
            async with self._store.turn(marker):
                if entry in waiting:  # or an earlier call took it along
                    batch = {entry.state.marker: entry}
                    for other in (other for other in waiting if waiting[other] == marker):
                        batch.setdefault(other.state.marker, other)
                    for taken in batch.values():
                        del waiting[taken]
                    await self._write(chosen, list(batch.values()))
        finally:
            waiting.pop(entry, None)
        if isinstance(entry.outcome, Exception):
            raise entry.outcome
        return entry.outcome

    async def _write(self, chosen: Incident, batch: Sequence[Entry]) -> None:
        """Tries again for as long as other workers change the incident first."""
        alarms, lost = [entry.state.marker for entry in batch], None
        while True:
            stored, rest_firing = await self._store.look_up(chosen.marker, alarms)
            incident = stored or chosen
            if incident.version == lost:
                return
            firing = {entry for entry in batch if entry.was_firing}
            changed: dict[Entry, AlarmState] = {}
            for entry in batch:
                state = copy(entry.state)
                try:
                    if entry.apply(state, incident, rest_firing or bool(firing - {entry})):
                        changed[entry] = state
                except Exception as error:  # such as a template's, which is this message's alone
                    entry.outcome = error
                    return
                firing = firing | {entry} if state.firing else firing - {entry}
            if not changed or await self._store.save(list(changed.values()), incident):
                for entry in batch:
                    joined = entry.state.incident != incident.marker
                    entry.outcome = Recorded(incident, entry in changed, joined)
                return
            if not stored:  # another worker began the group, perhaps under another marker
                return
            lost = incident.version
