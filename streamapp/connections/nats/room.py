"""Whether a stream can store a message, as far as its limits and its account's can show."""

import math
from dataclasses import dataclass

from streamapp.connections.nats.jetstream import AccountInfo, StreamInfo
from streamapp.connections.nats.link import Publication

_RECORD_OVERHEAD = 64


@dataclass(frozen=True)
class Room:
    """The stream's and the account's limits. ``account`` is None if this user may not see it."""

    stream: StreamInfo
    account: AccountInfo | None

    def never_fits(self, message: Publication) -> bool:
        """Not even if all else were deleted."""
        return _size(message) > min(self._max_bytes, self._quota[1])

    def obstacle(self, message: Publication | None) -> str | None:
        """What keeps this message out, or else any message, with the remedy."""
        config, state = self.stream.config, self.stream.state
        if config.sealed:
            return f"the stream {config.name} is sealed: publish to another"
        if config.no_ack:
            return f"the stream {config.name} confirms nothing: turn its no_ack off"
        needed = _size(message if message and not self.never_fits(message) else (b"", {}))
        crowded = config.discard == "new" and 0 < config.max_msgs <= state.messages
        if crowded or state.bytes + needed > self._max_bytes:
            return (
                f"the stream {config.name} is full, with {state.messages:,} messages in "
                f"{state.bytes:,} bytes: consume from it, or raise its limits"
            )
        used, quota = self._quota
        if used + needed > quota:
            return (
                f"the account's {config.storage} quota is full, with {used:,} of {quota:,} bytes "
                "used: purge a stream, or raise the quota"
            )
        return None

    @property
    def _max_bytes(self) -> float:
        config = self.stream.config
        return config.max_bytes if config.discard == "new" and config.max_bytes > 0 else math.inf

    @property
    def _quota(self) -> tuple[int, float]:
        """The bytes used and allowed. A tier's limit is for each replica, and its use for all."""
        if self.account is None:
            return 0, math.inf
        config = self.stream.config
        tier = self.account.tiers.get(f"R{config.num_replicas}")
        usage = tier or self.account
        used, limit = usage.storage, usage.limits.max_storage
        if config.storage == "memory":
            used, limit = usage.memory, usage.limits.max_memory
        return used, limit * (config.num_replicas if tier else 1) if limit > 0 else math.inf


def _size(message: Publication) -> int:
    body, headers = message
    return _RECORD_OVERHEAD + len(body) + sum(len(f"{n}: {v}\r\n") for n, v in headers.items())
