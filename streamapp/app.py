"""The Faust application, built from the settings: ``faust -A streamapp.app worker``."""

import logging
import signal
import sys
from importlib.util import find_spec

from streamapp import logs
from streamapp.delivery.crashes import CrashJournal
from streamapp.errors import SetupError
from streamapp.redaction import explain
from streamapp.runtime.application import Application
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.reports import Reporter
from streamapp.runtime.station import Station
from streamapp.settings.load import load
from streamapp.settings.model import LogSettings, Settings
from streamapp.settings.plans import load_plans
from streamapp.web import console
from streamapp.web.probes import Probes

log = logging.getLogger("streamapp")


def build(settings: Settings) -> Application:
    _refuse_pytables()
    from agents.consume import add_agents

    app = Application(settings)
    journal = CrashJournal(app.data_dir / "in-hand.json")
    stations = [Station(app, plan, journal) for plan in load_plans(settings)]
    for station in stations:
        add_agents(app, station)
        if not station.plan.pipeline.needs:
            log.warning(
                "Pipeline %s has no dependency to check, so an outage will spend its attempts "
                "and leave dead letters. List what it calls in needs=[...]",
                station.plan.name,
            )
    reporter = Reporter(app, stations, ControlFollower(app, stations))
    console.mount(app, [station.plan for station in stations], reporter)
    Probes(app, stations)
    if settings.telemetry.enabled:
        _add_tracing(app, stations)
    return app


def _add_tracing(app: Application, stations: list[Station]) -> None:
    from streamapp.tracing import Tracing

    tracing = Tracing(app.settings.telemetry)
    for station in stations:
        tracing.instrument(station.plan.steps)
    app.after_leaving.append(tracing.close)


def _refuse_pytables() -> None:
    package = find_spec("tables")
    if package is None or package.origin is None or _is_pytables(package.origin):
        raise SetupError(
            "the package `tables` here is not streamapp's: PyTables has the same name. "
            "Install streamapp in an environment of its own"
        )


def _is_pytables(origin: str) -> bool:
    with open(origin, encoding="utf-8") as source:
        return "changelog-backed" not in source.readline()


def _from_the_environment() -> Application:
    for number in (signal.SIGTERM, signal.SIGINT):  # until the worker takes them over
        signal.signal(number, lambda *_: sys.exit(0))
    logs.set_up(LogSettings())
    try:
        warnings: list[str] = []  # kept until the log has its format
        settings = load(warn=warnings.append)
        logs.set_up(settings.log)
        for warning in warnings:
            log.warning("%s", warning)
        return build(settings)
    except SetupError as error:
        log.critical("%s", explain(error))
        sys.exit(1)


app = _from_the_environment()
