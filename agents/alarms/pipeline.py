"""The alarm pipeline, put together."""

from agents.alarms import alertmanager
from agents.alarms.dashboard import dashboard_for
from agents.alarms.desks.choice import desk_for
from agents.alarms.intents import Intents
from agents.alarms.life.following import Following
from agents.alarms.life.store import Store
from agents.alarms.life.switches import Switches
from agents.alarms.reading import Reader
from agents.alarms.settings import Settings
from agents.alarms.templates import Templates
from agents.alarms.ticketing import Ticketing
from agents.alarms.tracing import Tracing
from streamapp import Filtered, Message, Pipeline

__all__ = ["Settings", "build"]


def build(settings: Settings) -> Pipeline:
    reader = Reader(settings)
    intents = Intents(settings.installation)
    dashboard = dashboard_for(settings.dashboard)
    desk = desk_for(settings)
    store = Store() if settings.follows or settings.group.by else None
    needs = intents, dashboard if settings.dashboard.enabled else None, desk, store
    alarms = Pipeline(
        "alarms",
        noun="alarm",
        needs=[need for need in needs if need is not None],
        split=alertmanager.split if settings.format == "alertmanager" else None,
        split_early=True,
        order_key=reader.alarm_id,
        ordering="retries" if settings.follows else "loose",
        decode=reader.read,
        accept=lambda m: m.value is not None or Filtered(reader.objection(m) or ""),
        identity=lambda message: message.value.identity,
        identity_fields=("id", "init_time"),
        # Any hash of the content would take the second firing in fire, clear, fire for a repeat.
        fingerprint=(lambda message: message.origin.encode()) if settings.follows else None,
    )
    ticketing = Ticketing(settings, dashboard, intents, desk, Templates(settings.templates))
    switches = Switches(settings, intents)
    work = Following(ticketing, store, switches) if store else ticketing

    @alarms.handler
    async def handle(message: Message) -> str | None:
        await switches.record()
        return await work.handle(message)

    alarms.restore(work.restore)
    alarms.trace(Tracing(ticketing, store).trace)
    return alarms
