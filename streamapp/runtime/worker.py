"""The process behind ``faust worker``: our logs, and an exit that keeps its deadline."""

import asyncio
import logging
import signal
import sys
from typing import Any, NoReturn

import faust

from streamapp import logs
from streamapp.errors import SetupError
from streamapp.runtime import watchdog

log = logging.getLogger("streamapp")


class Worker(faust.Worker):
    """Starts Faust's services, and ends the process when `Application.serve` returns."""

    app: Any

    def __init__(self, app: Any, *services: Any, **options: Any) -> None:
        super().__init__(app, *services, **options)
        self.spinner = None

    def _setup_logging(self) -> None:
        # Faust passes its default level as if it had been asked for.
        asked = any(argument.startswith(("-l", "--loglevel")) for argument in sys.argv[1:])
        level = str(self.loglevel) if asked else None
        try:
            logs.set_up(self.app.settings.log, level=level, file=self.logfile)
        except OSError as error:
            raise SetupError(f"cannot write the log {self.logfile}: {error.strerror}") from None

    def install_signal_handlers(self) -> None:
        # Not through the loop, so that the deadline starts even when the loop is blocked.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self.app.shut_down(signal.Signals(number).name))

    def execute_from_commandline(self) -> NoReturn:
        watchdog.exit_now(self.loop.run_until_complete(self._serve()))

    async def _serve(self) -> int:
        def finished(start: asyncio.Future[None]) -> None:
            self.app.fail(start.exception() or self.crash_reason or RuntimeError("Faust stopped"))

        try:
            self.app.refuse_foreign_parts()
        except SetupError as error:
            log.critical("%s", error)
            return 1
        starting = asyncio.ensure_future(self.start())
        starting.add_done_callback(finished)
        status: int = await self.app.serve()
        return status
