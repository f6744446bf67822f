"""Finds what, in an existing stream or consumer, could lose messages or keep them from us."""

from collections.abc import Iterator, Sequence

from streamapp.connections.nats.jetstream import SECOND, ConsumerInfo, JetStream, StreamConfig
from streamapp.connections.nats.streams import seconds
from streamapp.connections.nats.subjects import overlap
from streamapp.dependency import Finding
from streamapp.settings.model import StreamLimits


def review_stream(api: JetStream, config: StreamConfig) -> Finding:
    resource = f"NATS stream {config.name}"
    risks: list[str] = []
    flags: list[str] = []
    limits = {"max_msgs": config.max_msgs, "max_bytes": config.max_bytes}
    caps = [f"{name} = {limit}" for name, limit in limits.items() if limit > 0]
    if caps and config.discard == "old":
        risks.append(f"discards its oldest at {' or '.join(caps)}")
        flags.append("--discard=new")
    if config.max_msgs_per_subject > 0 and not config.discard_new_per_subject:
        risks.append(f"keeps only max_msgs_per_subject = {config.max_msgs_per_subject}")
        flags.append("--max-msgs-per-subject=-1")
    if 0 < (age := config.max_age / SECOND) < (ample := StreamLimits().max_age):
        risks.append(f"expires messages after max_age = {seconds(age)}")
        flags.append(f"--max-age={seconds(ample)}")
    remedies = [f"run {api.command('stream edit', config.name, *flags)}"] if flags else []
    if config.storage == "memory":
        risks.append("lives in memory")
        remedies.append("create it anew with --storage=file")
    if not risks:
        return Finding(resource, "ok")
    return Finding(
        resource,
        "warning",
        f"it can drop messages before they are read, since it {', and '.join(risks)}. "
        f"To prevent that, {', and '.join(remedies)}",
    )


def review_consumer(
    api: JetStream,
    info: ConsumerInfo,
    stream: str,
    name: str,
    *,
    subject: str,
    held: Sequence[str],
    outputs: Sequence[str],
) -> list[Finding]:
    """``held`` are the stream's subjects, and ``outputs`` those that the pipeline publishes to."""
    resource = f"NATS consumer {name}"
    config = info.config
    filters = config.filter_subjects or [config.filter_subject or ">"]
    shown = "it has no filter" if filters == [">"] else f"its filter is {', '.join(filters)}"

    def edit(*flags: str) -> str:
        return f"run {api.command('consumer edit', stream, name, *flags)}"

    def takes(other: str) -> bool:
        return all(any(overlap(other, pattern) for pattern in group) for group in (filters, held))

    def faults() -> Iterator[str]:
        remove = api.command("consumer rm", stream, name)
        replace = f"name another consumer, or remove it with {remove}"
        if config.deliver_subject:
            yield f"it is a push consumer, and the bridge pulls: {replace}"
        if config.ack_policy != "explicit":
            yield (
                f"its ack policy is {config.ack_policy}, and only explicit acknowledgement "
                f"loses nothing: {replace}"
            )
        if config.priority_groups:
            yield f"it has priority groups, and the bridge pulls in none: {replace}"
        if config.headers_only:
            yield f"it delivers headers without bodies: {edit('--no-headers-only')}"
        if not any(overlap(subject, pattern) for pattern in filters):
            yield f"{shown}, so it misses {subject}: {edit(f'--filter={subject}')}"
        for output in filter(takes, outputs):
            yield (
                f"{shown}, so the pipeline would consume its own output on {output}: "
                f"{edit(f'--filter={subject}')}"
            )

    def risks() -> Iterator[str]:
        if config.max_deliver > 0:
            yield (
                f"JetStream gives a message up after max_deliver = {config.max_deliver} "
                "deliveries, and each worker that dies holding it spends one. To lift the limit, "
                f"{edit('--max-deliver=-1')}"
            )
        if config.backoff:
            yield (
                f"its backoff replaces ack_wait, so the effective ack wait is "
                f"{seconds(config.patience)}, and a slower write means a redelivery. "
                f"To remove it, {edit('--backoff=none')}"
            )
        if config.inactive_threshold:
            yield (
                f"JetStream deletes it after {seconds(config.inactive_threshold / SECOND)} without "
                f"a worker, and its position with it: {edit('--interactive')} and set "
                "inactive_threshold to 0"
            )
        if info.paused:
            yield f"it is paused: run {api.command('consumer resume', stream, name)}"
        if (list(held) if filters == [">"] else filters) != [subject] and subject != ">":
            yield f"{shown}, and that applies in place of {subject}: {edit(f'--filter={subject}')}"

    return (
        [Finding(resource, "wrong", fault) for fault in faults()]
        or [Finding(resource, "warning", risk) for risk in risks()]
        or [Finding(resource, "ok", f"on stream {stream}")]
    )
