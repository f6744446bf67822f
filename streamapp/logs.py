"""One line for each event, as text or JSON, with no secrets and no control characters."""

import logging
from datetime import UTC, datetime
from typing import IO

import msgspec

from streamapp.redaction import printable, redact
from streamapp.settings.model import LogSettings

# These narrate their start-up and every reconnection. We say what matters in our own words.
_LIBRARIES = ("faust", "mode", "aiokafka", "aio_pika", "aiormq", "nats", "httpx", "httpcore")
_FAUST_SUBCLASSES = (
    "streamapp.runtime.application",
    "streamapp.runtime.stats",
    "streamapp.runtime.worker",
)


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__(
            "%(asctime)s - %(name)s - %(levelname)s - %(message)s", "%Y-%m-%d %H:%M:%S"
        )

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        first, *traceback = redact(super().format(record)).split("\n")
        return "\n    ".join([first, *map(printable, traceback)])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "logger": record.name,
            "level": record.levelname,
            "message": printable(redact(record.getMessage())),
        }
        if record.exc_info:
            lines = redact(self.formatException(record.exc_info)).split("\n")
            event["traceback"] = "\n".join(map(printable, lines))
        return msgspec.json.encode(event).decode()


def set_up(
    settings: LogSettings, *, level: str | None = None, file: str | IO[str] | None = None
) -> None:
    handler = logging.FileHandler(file) if isinstance(file, str) else logging.StreamHandler(file)
    handler.setFormatter(JsonFormatter() if settings.format == "json" else TextFormatter())
    name = (level or settings.level).upper().replace("CRIT", "FATAL")[:5].replace("WARNI", "WARN")
    logging.basicConfig(level=name, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in (*_LIBRARIES, *_FAUST_SUBCLASSES, "asyncio"):
        logging.getLogger(library).setLevel(logging.INFO if name == "DEBUG" else logging.CRITICAL)
