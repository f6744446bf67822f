"""Applies operators' pauses, as the control topic records them."""

import asyncio
import contextlib
from collections.abc import Sequence

from streamapp.connections.control import Control, Facts
from streamapp.errors import DependencyDown
from streamapp.records import Pause
from streamapp.runtime.application import Application
from streamapp.runtime.station import Station


class ControlFollower:
    """The worker joins the group only once it knows what is paused."""

    def __init__(self, app: Application, stations: Sequence[Station]) -> None:
        self.facts = Facts()
        self._control = Control(app.kafka)
        self._stations = stations
        self._known = asyncio.Event()
        self._topics_exist = list(app.before_joining)
        app.jobs.append(self._follow)
        app.before_joining.append(self._known.wait)

    async def _follow(self) -> None:
        for ready in self._topics_exist:
            await ready()
        while True:
            with contextlib.suppress(DependencyDown):
                async for self.facts in self._control.follow():  # noqa: B020
                    for station in self._stations:
                        pause = self.facts.read(f"pause/{station.plan.name}", Pause)
                        station.gate.paused = bool(pause and pause.paused)
                    self._known.set()
            await asyncio.sleep(1)
