"""What every peer is given: the site's addresses, and streamapp's parser, SQL and JSON."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from agents.telegrams import publishing
from agents.telegrams.identity import identify
from agents.telegrams.reading import split
from agents.telegrams.rows import Reading, Row
from agents.telegrams.store import Store
from streamapp import Message, Postgres

SITE = tomllib.loads(Path("streamapp.toml").read_text())
NAME = SITE["kafka"]["prefix"]
"""Also the name of the durable consumer, or the queue."""
BROKERS = ",".join(SITE["kafka"]["brokers"])
INPUT_TOPIC = f"{NAME}.telegrams.in"
SOURCE = SITE["pipelines"]["telegrams"].get("subject")
OUTPUT = SITE["pipelines"]["telegrams"]["publish_subject"]
PARTITIONS = 4

database = Postgres(SITE["postgres"]["url"])
_store = Store(database, key_fields=())


def read(arrivals: Iterable[tuple[bytes, float]]) -> list[Message]:
    """From bodies and their times. Step by step, as in the worker, since that is quicker."""
    messages = [
        Message("telegrams", piece, "", received)
        for body, received in arrivals
        for piece in split(body)
    ]
    for message in messages:
        message.value = Reading.of(message)
    for message in messages:
        message.identity = identify(message.value.telegram, message.value.received_at)
    return messages


async def store(messages: Iterable[Message]) -> list[Row]:
    rows = [Row.of(message) for message in messages]
    await _store.store(rows)
    return rows


def documents(rows: Sequence[Row]) -> list[tuple[bytes, dict[str, str]]]:
    """A repeat is published too: without a table, nothing shows that the first one was."""
    return [(publishing.document(row), publishing.headers(row)) for row in rows if not row.conflict]
