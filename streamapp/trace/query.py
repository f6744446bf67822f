"""What an id can name, and what to look for in a record's bytes before decoding it."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime

import msgspec

from streamapp.connections.kafka.sifting import key_clue
from streamapp.delivery.item import Item
from streamapp.pipeline import Pipeline
from streamapp.records import Record, encode, short_key

_DEAD_LETTER_ID = re.compile(r"[0-9a-f]{20}-\d+")
_PLAIN = re.compile(r"[\w:.-]+", re.ASCII)
_ORIGIN = re.compile(rb'"origin":("(?:[^"\\]|\\.)*")')


def clue_in(text: str) -> bytes:
    """The longest part that JSON leaves as it is, in lower case. Or else the whole."""
    return max(_PLAIN.findall(text), key=len, default=text).encode(errors="replace").lower()


def quoted_origin(record: Record) -> bytes | None:
    """As `encode` writes it. Quicker than reading the envelope."""
    for _, value in record.headers:
        if found := _ORIGIN.search(value or b""):
            return found[1]
    return None


def identity_in(done_key: bytes) -> list[str]:
    """Empty if the message has none, or if the key is a digest."""
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(done_key[: done_key.rfind(b"]") + 1], type=list[str])
    return []


class Query:
    """An id, and the identity or time of receipt that the pipeline's ``find`` has made of it."""

    def __init__(
        self, pipeline: Pipeline, id: str, meant: tuple[str, ...] | datetime | None = None
    ) -> None:
        self.id, self.folded = id, id.casefold()
        self.is_entry = bool(_DEAD_LETTER_ID.fullmatch(self.folded))
        """It is the id of a dead letter, or of a message that waits."""
        self._pipeline = pipeline
        self._identity = meant if isinstance(meant, tuple) else ()
        self._received = meant.timestamp() if isinstance(meant, datetime) else None
        self._key = short_key(id.encode(errors="replace")).lower()
        self.marker_clue = encode(self._identity or id).lower()
        self.key_clue, self.quoted = key_clue(self._key), encode(id).lower()
        word = b"%d" % self._received if self._received else clue_in((*self._identity, id)[0])
        self.clues = {word} if meant or word in self._key else {word, self._key}
        self._word = re.compile(re.escape(word) + b"(?![a-z0-9])")
        self._mention = re.compile(rb"(?<![\w.:-])%s(?![\w:-])" % re.escape(self._key), re.I)

    def is_key(self, record: Record) -> bool:
        return (record.key or b"").lower() == self._key

    def is_in_headers(self, record: Record) -> bool:
        """Its origin or transport id is the id, or else another header is."""
        return any(self.quoted in (value or b"").lower() for _, value in record.headers)

    def is_in_marker(self, record: Record) -> bool:
        return any(self.marker_clue in (part or b"").lower() for part in (record.key, record.value))

    def may_name(self, record: Record) -> bool:
        texts = (record.value, *(value for _, value in record.headers))
        return any(text and self._word.search(text.lower()) for text in texts)

    def has_identity(self, identity: Sequence[str]) -> bool:
        if self._identity:
            return tuple(identity) == self._identity
        return any(part.casefold() == self.folded for part in identity)

    def matches(self, item: Item) -> bool:
        message = item.message
        names = (message.origin, message.origin.partition("#")[0], message.transport_id)
        if any(name.casefold() == self.folded for name in names):
            return True
        if (item.short_key or b"").lower() == self._key:
            return True
        if self.is_entry and item.id == self.folded:
            return True
        if message.identity:
            return self.has_identity(message.identity)
        if self._received:
            return abs(message.received - self._received) < 2e-6  # a row has microseconds
        # Filtered and unreadable messages have no identity, and are the ones that people miss.
        with contextlib.suppress(Exception):
            if found := self._pipeline.identity and self._pipeline.identity(message):
                parts = found if isinstance(found, tuple | list) else [found]
                return self.has_identity(list(map(str, parts)))
        return item.status != "filtered" and bool(self._mention.search(message.body))
