"""The dashboard's table of alarms. It is the user's: only an empty ticket_ref is ever written."""

from importlib.util import find_spec

from agents.alarms.dashboard.absent import NoDashboard
from agents.alarms.dashboard.postgres import PostgresDashboard
from agents.alarms.dashboard.protocol import Dashboard, DashboardAlarm
from agents.alarms.settings import DashboardSettings
from streamapp import SetupError

__all__ = ["Dashboard", "DashboardAlarm", "dashboard_for"]


def dashboard_for(settings: DashboardSettings) -> Dashboard:
    if not settings.enabled:
        return NoDashboard()
    if not settings.url or settings.url.get_secret_value().startswith("postgres"):
        return PostgresDashboard(settings)
    if not find_spec("asyncmy"):
        raise SetupError(
            "pipelines.alarms.dashboard.url names MariaDB or MySQL, whose driver is not "
            "installed: pip install 'streamapp[mysql]'"
        )
    from agents.alarms.dashboard.mysql import MySqlDashboard

    return MySqlDashboard(settings, settings.url.get_secret_value())
