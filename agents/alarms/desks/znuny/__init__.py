"""Znuny 6, through the web service that deploy/znuny/streamapp.yml defines."""

from agents.alarms.desks.znuny.desk import ZnunyDesk

__all__ = ["ZnunyDesk"]
