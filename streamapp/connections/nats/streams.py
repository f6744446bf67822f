"""Finds the stream that holds a subject, and creates one where none does."""

import re

from streamapp.connections.nats.jetstream import SECOND, JetStream, StreamInfo
from streamapp.connections.nats.link import Denied
from streamapp.connections.nats.subjects import overlap
from streamapp.dependency import Finding
from streamapp.errors import SetupError
from streamapp.settings.model import StreamLimits


class Stream:
    """The stream for a subject. `name` is the one to give it, or to try if none may be listed."""

    def __init__(
        self,
        api: JetStream,
        subject: str,
        limits: StreamLimits,
        *,
        name: str | None = None,
        duplicate_window: float = 120,
    ) -> None:
        self.subject = subject
        self.name = name or re.sub(r"[^A-Z0-9_-]", "_", subject.upper())[:200]
        self.api = api
        self._limits = limits
        self._window = min(duplicate_window, limits.max_age or duplicate_window)

    async def find(self) -> StreamInfo | None:
        """None if there is none. Raises `Denied` if this user cannot tell."""
        try:
            holders = await self.api.holders(self.subject)
        except Denied:
            if (info := await self.api.stream(self.name)) and self.is_in(info):
                return info
            raise
        return await self.api.stream(holders[0]) if holders else None

    def is_in(self, info: StreamInfo) -> bool:
        return any(overlap(self.subject, held) for held in info.config.subjects)

    async def survey(self) -> Finding:
        """Whether it can confirm what is published to the subject."""
        try:
            info = await self.find()
        except Denied as denied:
            return Finding(f"NATS stream for {self.subject}", "ok", f"not checked: {denied.reason}")
        if info is None:
            return await self.absence()
        resource = f"NATS stream {info.config.name}"
        if info.config.no_ack:
            remedy = self.api.command("stream edit", info.config.name, "--ack")
            return Finding(
                resource, "wrong", f"it confirms nothing on {self.subject}: run {remedy}"
            )
        return Finding(resource, "ok", f"holds {self.subject}")

    async def absence(self) -> Finding:
        """What to do about there being no such stream."""
        resource = f"NATS stream {self.name}"
        try:
            namesake = await self.api.stream(self.name)
        except Denied:
            namesake = None
        if namesake is None or self.is_in(namesake):
            detail = f"create it with {self.recipe}"
            return Finding(resource, "missing", detail, self.create, self.recipe.strip("`"))
        subjects = ",".join([*namesake.config.subjects, self.subject])
        remedy = self.api.command("stream edit", self.name, f"--subjects={subjects}")
        detail = f"it does not hold {self.subject}: name another stream, or run {remedy}"
        return Finding(resource, "wrong", detail)

    async def create(self) -> None:
        limits = self._limits
        config = {
            "name": self.name,
            "subjects": [self.subject],
            "retention": "limits",
            "storage": limits.storage,
            "num_replicas": limits.replicas,
            "discard": limits.discard,
            "max_msgs": limits.max_msgs or -1,
            "max_bytes": limits.max_bytes or -1,
            "max_age": round(limits.max_age * SECOND),
            "duplicate_window": round(self._window * SECOND),
        }
        refusal = await self.api.create(f"STREAM.CREATE.{self.name}", config, self.recipe)
        if refusal and not await self._exists():  # Another worker or pipeline may have been first.
            raise SetupError(f"cannot create the NATS stream {self.name}: {refusal}")

    @property
    def recipe(self) -> str:
        limits = self._limits
        return self.api.command(
            "stream add",
            self.name,
            f"--subjects={self.subject}",
            f"--storage={limits.storage}",
            f"--replicas={limits.replicas}",
            f"--discard={limits.discard}",
            f"--max-msgs={limits.max_msgs or -1}",
            f"--max-bytes={limits.max_bytes or -1}",
            f"--max-age={seconds(limits.max_age)}",
            f"--dupe-window={seconds(self._window)}",
            "--defaults",
        )

    async def _exists(self) -> bool:
        try:
            return await self.find() is not None
        except Denied:
            return False


def seconds(duration: float) -> str:
    return f"{duration:.3f}".rstrip("0").rstrip(".") + "s"
