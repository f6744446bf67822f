"""A telegram on its way from a message to its row."""

import time
from datetime import datetime
from typing import Self

import msgspec

from agents.telegrams.identity import row_uuid
from agents.telegrams.reading import Telegram, fingerprint, parse
from streamapp import Message

_encode = msgspec.json.Encoder().encode


class Reading(msgspec.Struct, gc=False):
    """A message's value: what is worked out once, however many steps need it."""

    telegram: Telegram
    received_at: datetime
    content_hash: bytes
    parse_seconds: float

    @classmethod
    def of(cls, message: Message) -> Self:
        received_at, started = message.received_at, time.perf_counter()
        telegram = parse(message.body, received_at)
        seconds = time.perf_counter() - started
        if telegram.body_data:  # now, while its many strings are in the CPU's cache
            telegram.body_data = msgspec.Raw(_encode(telegram.body_data))
        return cls(telegram, received_at, fingerprint(telegram), seconds)


class Row(msgspec.Struct, gc=False, eq=False):
    """A row of ``aviation.telegrams``. It follows from its message alone, as a restore needs."""

    message: Message
    telegram: Telegram
    identity: str
    content_hash: bytes
    uuid: str
    received_at: datetime
    first_of_pair: bool = True
    """No row had its message_id and date_time before it."""
    slot: str = ""
    """Tells its key from the other keys with its message_id and date_time: see ``store``."""
    inserted: bool = False
    inherited: bool = False
    """It was stored under another uuid: by go-caatsm, or by a release that read it otherwise."""
    conflict: str | None = None
    """The uuid of the row that has its identity and other content."""

    @classmethod
    def of(cls, message: Message) -> Self:
        reading: Reading = message.value
        telegram, identity = reading.telegram, message.idempotency_key
        return cls(
            message,
            telegram,
            identity,
            reading.content_hash,
            row_uuid(identity, reading.content_hash),
            reading.received_at,
        )

    @property
    def pair(self) -> tuple[str, str]:
        return self.telegram.message_id, self.telegram.date_time

    def result(self) -> str | None:
        """What `recall` needs beyond the message to rebuild this row; usually nothing."""
        if self.first_of_pair and self.received_at == self.message.value.received_at:
            return None
        place = "first" if self.first_of_pair else "later"
        return f"{place} row, received {self.received_at.isoformat()}"

    def recall(self, result: str | None) -> Self:
        if result:
            self.first_of_pair = result.startswith("first")
            self.received_at = datetime.fromisoformat(result.rpartition(" ")[2])
        return self
