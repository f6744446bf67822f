"""The Faust application, built from the settings: ``faust -A streamapp.app worker``."""

import logging
import signal
import sys
from typing import TYPE_CHECKING

from streamapp import logs
from streamapp.errors import SetupError
from streamapp.redaction import explain
from streamapp.settings.load import load
from streamapp.settings.model import LogSettings

if TYPE_CHECKING:
    from streamapp.runtime.application import Application

log = logging.getLogger("streamapp")


def _refuse_pytables() -> None:
    try:
        from tables import PART_OF_STREAMAPP  # noqa: F401
    except ImportError:
        raise SetupError(
            "the package `tables` here is not streamapp's: PyTables has the same name. "
            "Install streamapp in an environment of its own"
        ) from None


def _from_the_environment() -> "Application":
    for number in (signal.SIGTERM, signal.SIGINT):  # until the worker takes them over
        signal.signal(number, lambda *_: sys.exit(0))
    logs.set_up(LogSettings())
    try:
        warnings: list[str] = []  # kept until the log has its format
        settings = load(warn=warnings.append)
        logs.set_up(settings.log)
        for warning in warnings:
            log.warning("%s", warning)
        _refuse_pytables()
        from streamapp.assembly import build  # only now, since it imports `tables`

        return build(settings)
    except SetupError as error:
        log.critical("%s", explain(error))
        sys.exit(1)


app = _from_the_environment()
