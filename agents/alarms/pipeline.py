"""The alarm pipeline, put together."""

from collections.abc import Sequence

from agents.alarms.dashboard import Dashboard
from agents.alarms.desks.choice import desk_for
from agents.alarms.intents import Intents
from agents.alarms.reading import Reader
from agents.alarms.settings import Settings
from agents.alarms.templates import Templates
from agents.alarms.ticketing import Ticketing
from streamapp import Filtered, Message, Pipeline

__all__ = ["Settings", "build"]


def build(settings: Settings) -> Pipeline:
    reader = Reader(settings)
    intents = Intents(settings.installation)
    dashboard = Dashboard(settings.dashboard)
    desk = desk_for(settings)
    alarms = Pipeline(
        "alarms",
        noun="alarm",
        needs=[intents, dashboard, desk],
        order_key=reader.alarm_id,
        decode=reader.read,
        accept=lambda m: m.value is not None or Filtered(reader.objection(m) or ""),
        identity=lambda message: message.value.identity,
        identity_fields=("id", "init_time"),
    )
    ticketing = Ticketing(settings, dashboard, intents, desk, Templates(settings.templates))
    alarms.handler(ticketing.handle)

    @alarms.restore
    async def restore(messages: Sequence[Message]) -> int:
        restored = 0
        for message in messages:
            row = await dashboard.row(message.value.id)
            if row and not row.ticket and message.result:
                restored += await dashboard.link(row.id, message.result)
        return restored

    @alarms.trace
    async def trace(message: Message) -> str | None:
        if message.value is None:
            return None
        if (row := await dashboard.row(message.value.id)) is None:
            return f"alarm {message.value.id} is not in {settings.dashboard.table}"
        intent = await intents.read(row.id)
        if not row.ticket:
            doubt = f"; {intent.marker} may have been written" if intent.state == "sending" else ""
            return f"alarm {row.id} has no {settings.dashboard.ticket_column}{doubt}"
        try:
            description = await desk.describe(row.ticket)
        except Exception as error:
            description = f"the desk cannot show it: {error}"
        return f"ticket {row.ticket} ({description})" if description else f"ticket {row.ticket}"

    return alarms
