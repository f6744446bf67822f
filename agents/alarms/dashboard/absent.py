"""For ``dashboard.enabled = false``."""

from agents.alarms.dashboard.protocol import Dashboard, DashboardAlarm


class NoDashboard(Dashboard):
    """It knows every alarm, and remembers no ticket."""

    async def row(self, alarm_id: str) -> DashboardAlarm:
        return DashboardAlarm(alarm_id, "")

    async def link(self, alarm_id: str, ticket: str) -> bool:
        return True
