"""Ends the process when the event loop cannot: it is blocked, or a shutdown has overrun."""

import asyncio
import faulthandler
import logging
import os
import signal
import sys
import threading
import time
import traceback
from typing import NoReturn

log = logging.getLogger(__name__)

_TICK = 1.0


def exit_now(status: int) -> NoReturn:
    """Skips the interpreter's clean-up, which would wait for threads and abandoned tasks."""
    try:
        logging.shutdown()
        sys.stdout.flush()
    finally:
        os._exit(status)


def exit_after(seconds: float, status: int) -> None:
    def overrun(*signalled: object) -> None:
        log.warning("Stopped after %gs with work unfinished: it will be read again", seconds)
        exit_now(status)

    timer = threading.Timer(seconds, overrun)
    timer.daemon = True
    timer.start()
    # A regular expression that backtracks starves other threads, but lets a signal through.
    signal.signal(signal.SIGALRM, overrun)
    signal.setitimer(signal.ITIMER_REAL, seconds + _TICK)


def watch_loop(loop: asyncio.AbstractEventLoop, limit: float) -> None:
    """Exit if the loop, which runs in this thread, is blocked for ``limit`` seconds."""
    thread = threading.get_ident()
    answered = threading.Event()

    def watch() -> None:
        # Ticks rather than the clock, so that a frozen process is not taken for a blocked one.
        silent = 0
        while silent * _TICK < limit:
            signal.setitimer(signal.ITIMER_PROF, limit + 5 * _TICK)
            answered.clear()
            loop.call_soon_threadsafe(answered.set)
            time.sleep(_TICK)
            silent = 0 if answered.is_set() else silent + 1
        place = traceback.extract_stack(sys._current_frames()[thread])[-1]
        log.critical(
            "Exiting: the event loop has been blocked for %gs, in %s (%s, line %s). "
            "Move blocking calls to asyncio.to_thread",
            limit,
            place.name,
            place.filename,
            place.lineno,
        )
        exit_now(1)

    # Code that never lets the thread run uses up that timer: the stack is printed, and we die.
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    threading.Thread(target=watch, name="watchdog", daemon=True).start()
