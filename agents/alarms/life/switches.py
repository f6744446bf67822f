"""Since when each `on_` key has been on, so that reading old messages again acts on none."""

from datetime import UTC, datetime

from agents.alarms.intents import Intents
from agents.alarms.settings import Settings

_EXISTS = "SELECT to_regclass('alarm_switches') IS NOT NULL"
# In a rolling deploy, a worker with the old settings must not undo one that started after it.
_SWITCH_OFF = """
    DELETE FROM alarm_switches WHERE installation = $1 AND setting <> ALL($2) AND since < $3
"""
_SWITCH_ON = """
    INSERT INTO alarm_switches AS old SELECT $1, unnest($2::text[]), $3
    ON CONFLICT (installation, setting) DO UPDATE SET since = least(old.since, $3)
"""
_READ = "SELECT setting, since FROM alarm_switches WHERE installation = $1"


class Switches:
    def __init__(self, settings: Settings, database: Intents) -> None:
        self._actions = settings.actions
        self._database = database
        self._started = datetime.now(UTC)
        self._recorded = False
        self._since: dict[str, datetime] | None = None

    async def record(self) -> None:
        """Only a worker does this, and once. A command may run with other settings."""
        if self._recorded:
            return
        values = self._database.installation, list(self._actions), self._started
        if self._actions or await self._database.fetchval(_EXISTS):
            await self._database.execute(_SWITCH_OFF, *values)
        if self._actions:
            await self._database.execute(_SWITCH_ON, *values)
        self._recorded = True
        self._since = None

    async def actions(self, received: datetime) -> dict[str, str]:
        """Those that were on when a message was received."""
        if (since := self._since) is None:
            recorded = self._recorded
            rows = await self._database.fetch(_READ, self._database.installation)
            since = {row["setting"]: row["since"] for row in rows}
            if recorded == self._recorded:
                self._since = since
        return {
            key: action
            for key, action in self._actions.items()
            if key in since and since[key] <= received
        }
