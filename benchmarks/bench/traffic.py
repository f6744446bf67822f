"""A mix of telegram types in which every twentieth message repeats an earlier one."""

import random
from datetime import UTC, datetime
from functools import cached_property
from hashlib import md5

from agents.telegrams.reading import order_key
from agents.telegrams.samples import heading_id, telegram
from streamapp.records import VERSION, Envelope, Outgoing, partition_for

PARTITIONS = 4
_REPEAT_EVERY = 20
_REPEAT_REACH = 5000


class Traffic:
    def __init__(self, size: int, first: int = 0) -> None:
        self._first = first
        dice, self.when = random.Random(size), datetime.now(UTC)
        self.bodies: list[bytes] = []
        self.distinct: dict[str, bytes] = {}
        """By message id."""
        for place in range(1, size + 1):
            if place % _REPEAT_EVERY == _REPEAT_EVERY // 2:
                self.bodies.append(self.bodies[-dice.randrange(1, min(place, _REPEAT_REACH))])
            else:
                number = first + len(self.distinct)
                self.bodies.append(telegram(number, when=self.when))
                self.distinct[heading_id(number)] = self.bodies[-1]

    @cached_property
    def rows(self) -> list[tuple[str, str]]:
        """The message id and the content's MD5 of each row that it must lead to."""
        return [(name, md5(body).hexdigest()) for name, body in self.distinct.items()]

    def records(self, **envelope: object) -> dict[int, list[Outgoing]]:
        """By partition, as a bridge would write them."""
        partitions: dict[int, list[Outgoing]] = {}
        received = self.when.timestamp()
        for sequence, body in enumerate(self.bodies, self._first + 1):
            key = order_key(body) or b""
            origin = f"js:TELEGRAMS:{sequence}:{received * 1e9:.0f}"
            source = "telegram.serial", "TELEGRAMS", "streamapp-telegrams"
            headers = Envelope(
                VERSION, origin, received, *source, sequence, f"js-{sequence}", **envelope
            ).as_headers()
            partitions.setdefault(partition_for(key, PARTITIONS), []).append((key, body, headers))
        return partitions
