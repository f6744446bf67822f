"""Telegrams are parsed, stored in PostgreSQL and published as JSON."""

import logging
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, Literal

from agents.telegrams import metrics, publishing
from agents.telegrams.identity import identify
from agents.telegrams.raw import RawTable
from agents.telegrams.reading import CATEGORIES, GAP, order_key, split, split_log, validate
from agents.telegrams.rows import Reading, Row
from agents.telegrams.settings import PAIR, Settings
from agents.telegrams.store import Store
from streamapp import (
    DUPLICATE,
    Filtered,
    Message,
    Nats,
    Outcome,
    PermanentError,
    Pipeline,
    Postgres,
)

__all__ = ["Settings", "build"]

log = logging.getLogger(__name__)

_NO_TELEGRAM = Filtered("it is only what stood between two telegrams")


def build(settings: Settings) -> Pipeline:
    database = Postgres(migrations=Path(__file__).with_name("migrations"))
    output = Nats(settings.publish_subject, stream=settings.publish_stream)
    store = Store(database, settings.key_fields)
    raw_table = RawTable(database)
    chosen = settings.publish_categories
    categories = CATEGORIES if chosen is None else frozenset(chosen)
    metrics.SERIES.configure(settings)

    def decode(message: Message) -> Reading | None:
        if message.body is GAP:
            return None
        reading = Reading.of(message)
        if settings.aftn.validation_enabled:
            validate(reading.telegram)
        return reading

    telegrams = Pipeline(
        "telegrams",
        needs=[database, output],
        noun="telegram",
        read_file=_read_log,
        split=split,
        order_key=lambda message: order_key(message.body),
        decode=decode,
        accept=lambda message: message.body is not GAP or _NO_TELEGRAM,
        identity=lambda m: identify(m.value.telegram, m.value.received_at, settings.key_fields),
        identity_fields=[*PAIR, *settings.key_fields],
        fingerprint=lambda message: message.value.content_hash,
    )

    async def publish(rows: Sequence[Row]) -> dict[Row, Exception]:
        """A row that was there already is published too: its first delivery may not have been."""
        due = [row for row in rows if not row.conflict and row.telegram.category in categories]
        if not due:
            return {}
        errors = await output.publish(
            [(publishing.document(row), publishing.headers(row)) for row in due]
        )
        failures = {row: error for row, error in zip(due, errors, strict=True) if error}
        metrics.published(len(due), (row.telegram.category for row in failures))
        return failures

    async def put_back(messages: Sequence[Message]) -> list[Row]:
        """A duplicate has no row of its own: the handler knows its own rows by their uuid."""
        rows = [
            Row.of(message).recall(message.result) for message in messages if not message.duplicate
        ]
        await store.store(rows, restoring=True)
        return rows

    @telegrams.batch_handler
    async def handle(messages: Sequence[Message]) -> list[Any]:
        rows = [Row.of(message) for message in messages]
        await store.store(rows)
        failures = await publish(rows)
        if log.isEnabledFor(logging.DEBUG):
            for row in filter(attrgetter("inserted"), rows):
                log.debug("Stored telegram %s %s as row %s", *row.pair, row.uuid)
        return [failures.get(row) or _verdict(row, settings.on_conflict) for row in rows]

    @telegrams.restore
    async def restore(messages: Sequence[Message]) -> int:
        return sum(row.inserted for row in await put_back(messages))

    @telegrams.republish
    async def republish(messages: Sequence[Message]) -> int:
        rows = await put_back(messages)
        for error in (await publish(rows)).values():
            raise error
        return sum(row.telegram.category in categories for row in rows)

    @telegrams.trace
    async def trace(message: Message) -> str | None:
        return await store.describe(Row.of(message)) if message.value else None

    @telegrams.stored
    async def stored(message: Message) -> str | None:
        return await store.rival(Row.of(message))

    telegrams.find(store.find)

    @telegrams.observe
    async def observe(outcomes: Sequence[Outcome]) -> None:
        metrics.SERIES.count(outcomes)
        await raw_table.record(outcomes)

    return telegrams


def _verdict(row: Row, on_conflict: Literal["dead_letter", "skip"]) -> object:
    if row.conflict and on_conflict == "dead_letter":
        return PermanentError(
            f"telegram {' '.join(row.pair)} is stored already with other content, as row "
            f"{row.conflict}. If both are genuine, redrive this one and store it anyway",
            kind="conflict",
        )
    return DUPLICATE if row.conflict or row.inherited else row.result()


def _read_log(file: BinaryIO) -> Iterator[bytes]:
    return (piece for _, piece in split_log(file))
