"""The stream and the durable consumer that feed a pipeline: finding and creating them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from streamapp.bridges.nats.review import review_consumer, review_stream
from streamapp.connections.nats.jetstream import SECOND, ConsumerInfo, JetStream, StreamInfo
from streamapp.connections.nats.link import Denied, down
from streamapp.connections.nats.streams import Stream, seconds
from streamapp.connections.nats.subjects import require_name
from streamapp.dependency import Finding, ensure
from streamapp.errors import SetupError
from streamapp.settings.model import NatsSettings
from streamapp.settings.plans import Plan

_NEWER_ACKS_SINCE = (2, 14)


class Source:
    """The stream and consumer that one pipeline reads."""

    def __init__(
        self, api: JetStream, plan: Plan, nats: NatsSettings, consumer: str, outputs: Sequence[str]
    ) -> None:
        self._api = api
        self._key = f"pipelines.{plan.name}"
        self._subject = plan.options.subject or ""
        self._named = bool(plan.options.stream)
        self._rules = nats.consumer_rules
        self._outputs = outputs
        self.stream = plan.options.stream or plan.name.upper()
        """Unless the settings name it, this follows whichever stream holds the subject."""
        self.consumer = consumer
        require_name(self.stream, f"{self._key}.stream")
        require_name(consumer, f"{self._key}.consumer")
        self._new_stream = Stream(api, self._subject, nats.stream_limits, name=self.stream)
        self._start, self._start_flag = self._starting_point()

    @property
    def pull_subject(self) -> str:
        return f"{self._api.prefix}.CONSUMER.MSG.NEXT.{self.stream}.{self.consumer}"

    async def look(self) -> ConsumerInfo | None:
        """None if this user may not look. Raises `DependencyDown` if the consumer is gone."""
        try:
            info = await self._api.consumer(self.stream, self.consumer)
            if info is None and not self._named and await self._locate():
                info = await self._api.consumer(self.stream, self.consumer)
        except Denied:
            return None
        if info is None:
            raise down(f"the consumer {self.consumer} or its stream {self.stream} is missing")
        return info

    async def ensure(self) -> None:
        await ensure("nats", self.survey)

    async def survey(self) -> list[Finding]:
        holders = await self._locate()
        try:
            info = await self._api.stream(self.stream)
        except Denied as denied:
            unseen = Finding(f"NATS stream {self.stream}", "ok", f"not checked: {denied.reason}")
            if holders is None and not self._named:
                remedy = f"{denied.reason}, nor list streams: set {self._key}.stream"
                unseen = Finding(f"NATS stream for {self._subject}", "wrong", remedy)
            elif holders == []:
                return [await self._new_stream.absence(), self._missing_consumer()]
            findings, held = [unseen], [self._subject]
        else:
            findings = [await self._survey_stream(info, holders or [])]
            if info is None:
                return [*findings, self._missing_consumer()]
            held = info.config.subjects or [self._subject]
        if findings[0].state == "wrong":
            return findings
        return findings + await self._survey_consumer(held) + await self._survey_rights()

    async def _locate(self) -> list[str] | None:
        """The streams that hold the subject, or None if this user may not ask."""
        try:
            holders = await self._api.holders(self._subject)
        except Denied:
            return None
        if not self._named and self.stream not in holders:
            self.stream = holders[0] if holders else self._new_stream.name
        return holders

    async def _survey_stream(self, info: StreamInfo | None, holders: list[str]) -> Finding:
        resource = f"NATS stream {self.stream}"
        if len(holders) > 1 and not self._named:
            detail = f"{self._subject} spans {', '.join(holders)}: choose with {self._key}.stream"
            return Finding(resource, "wrong", detail)
        if info:
            config = info.config
            fed_otherwise = config.mirror or config.sources or config.subject_transform
            if self._new_stream.is_in(info) or fed_otherwise:
                return review_stream(self._api, config)
        if holders and self.stream not in holders:
            detail = f"{self._subject} is held by {holders[0]}: set {self._key}.stream to that"
            return Finding(resource, "wrong", detail)
        return await self._new_stream.absence()

    async def _survey_consumer(self, held: list[str]) -> list[Finding]:
        try:
            info = await self._api.consumer(self.stream, self.consumer)
        except Denied as denied:
            detail = f"its filter and limits cannot be checked, since {denied.reason}: allow that"
            return [Finding(f"NATS consumer {self.consumer}", "warning", detail)]
        if info is None:
            return [self._missing_consumer()]
        return review_consumer(
            self._api,
            info,
            self.stream,
            self.consumer,
            subject=self._subject,
            held=held,
            outputs=self._outputs,
        )

    async def _survey_rights(self) -> list[Finding]:
        """Asks with messages that JetStream ignores: a pull with no reply, news of message 0."""
        link = await self._api.connection.link()

        async def denial(subject: str, body: bytes) -> Denied | None:
            [error] = await link.broadcast(subject, [(body, {})])
            if error is None or (isinstance(error, Denied) and not link.lost.done()):
                return error
            raise error

        resource, names = f"NATS consumer {self.consumer}", f"{self.stream}.{self.consumer}"
        domain = self._api.domain or link.greeting.get("domain") or "_"
        older = partial(denial, f"$JS.ACK.{names}.1.0.0.0.0", b"+WPI")
        newer = partial(denial, f"$JS.ACK.{domain}._.{names}.1.0.0.0.0", b"+WPI")
        lacking = [pull.subject] if (pull := await denial(self.pull_subject, b"")) else []
        if await older() and await newer():
            lacking.append(f"$JS.ACK.{names}.>")
        if lacking:
            detail = f"this user may not publish to {' or '.join(lacking)}: allow that"
            return [Finding(resource, "wrong", detail)]
        version = tuple(map(int, re.findall(r"\d+", link.greeting.get("version", ""))[:2]))
        if version >= _NEWER_ACKS_SINCE and await newer():
            detail = (
                "if the server has js_ack_fc_v2 on, this user cannot acknowledge: "
                f"allow it to publish to $JS.ACK.*.*.{names}.>"
            )
            return [Finding(resource, "warning", detail)]
        return []

    def _missing_consumer(self) -> Finding:
        detail = f"create it with {self._recipe}"
        resource = f"NATS consumer {self.consumer}"
        return Finding(resource, "missing", detail, self._create_consumer, self._recipe.strip("`"))

    async def _create_consumer(self) -> None:
        await self._locate()
        if await self._consumer_exists():  # Before NATS 2.10, creating it again would change it.
            return
        config = {
            "durable_name": self.consumer,
            "filter_subject": self._subject,
            "ack_policy": "explicit",
            "ack_wait": round(self._rules.ack_wait * SECOND),
            "max_ack_pending": self._rules.max_ack_pending,
            **self._start,
        }
        refusal = await self._api.create(
            f"CONSUMER.CREATE.{self.stream}.{self.consumer}.{self._subject}",
            {"stream_name": self.stream, "config": config, "action": "create"},
            self._recipe,
        )
        if refusal and not await self._consumer_exists():
            raise SetupError(
                f"cannot create the NATS consumer {self.consumer}: {refusal}, "
                f"or set {self._key}.consumer to an existing one"
            )

    async def _consumer_exists(self) -> bool:
        try:
            return await self._api.consumer(self.stream, self.consumer) is not None
        except Denied:
            return False

    @property
    def _recipe(self) -> str:
        return self._api.command(
            "consumer add",
            self.stream,
            self.consumer,
            "--pull",
            f"--filter={self._subject}",
            "--ack=explicit",
            f"--wait={seconds(self._rules.ack_wait)}",
            "--max-deliver=-1",
            f"--max-pending={self._rules.max_ack_pending}",
            f"--deliver={self._start_flag}",
            "--defaults",
        )

    def _starting_point(self) -> tuple[dict[str, Any], str]:
        """As JetStream's settings, and as the value of the `nats` tool's --deliver."""
        rules = self._rules
        match rules.deliver_policy:
            case "sequence" if sequence := rules.start_sequence:
                start = {"deliver_policy": "by_start_sequence", "opt_start_seq": sequence}
                return start, str(sequence)
            case "time" if time := rules.start_time:
                time = time.replace(tzinfo=time.tzinfo or UTC)
                ago = f"{(datetime.now(UTC) - time).total_seconds():.0f}s"
                return {"deliver_policy": "by_start_time", "opt_start_time": time}, ago
            case "sequence" | "time" as policy:
                raise SetupError(
                    f'nats.consumer_rules.deliver_policy is "{policy}": set start_{policy} too'
                )
            case policy:
                return {"deliver_policy": policy}, policy.removeprefix("last_per_")
