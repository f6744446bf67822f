"""``streamapp send``."""

import asyncio
import io
import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import click

from streamapp.bridges.base import Bridge, InputProducer, Label
from streamapp.bridges.sources import bridge_for
from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, run
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.errors import StreamappError
from streamapp.records import MAX_HEADERS, VERSION, Envelope, as_text, bounded_source_key, size_of
from streamapp.redaction import printable
from streamapp.settings.plans import Plan, load_plan
from streamapp.text import as_utf8, json_values

MAX_DOCUMENT = 16 * 2**20
"""The largest line, or JSON value that spans lines."""
_CHUNK_COUNT = 500
_CHUNK_BYTES = 4 * 2**20


def _headers(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    headers = {}
    for text in given:
        if not (found := re.fullmatch(r"([^\s=:]+)[=:]\s*(.*)", as_text(text), re.DOTALL)):
            raise click.BadParameter("write each as NAME=VALUE")
        headers[found[1]] = found[2]
    if size_of(headers) > MAX_HEADERS:
        raise click.BadParameter(f"together they are above the limit of {MAX_HEADERS:,} bytes")
    return headers


@click.command()
@click.argument("pipeline")
@click.argument("file", type=click.File("rb"))
@click.option("--raw", is_flag=True, help="Send the whole file, unchanged, as one message.")
@click.option("--subject", default="", help="The NATS subject, routing key or source topic.")
@click.option("--key", help="The Kafka record's key.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    callback=_headers,
    metavar="NAME=VALUE",
    help="A header for each message. Repeat it for more.",
)
@json_option
@config_option
def send(
    pipeline: str,
    file: BinaryIO,
    raw: bool,
    subject: str,
    key: str | None,
    headers: dict[str, str],
    as_json: bool,
) -> None:
    """Publish the messages in FILE to the source of PIPELINE. `-` is standard input.

    FILE is JSON: one value, a list of them, or one on each line. A pipeline with a `read_file`
    takes its own format instead, such as a saved log.
    """
    settings = load_settings()
    plan = load_plan(settings, pipeline)
    bodies = (
        [_bounded(file.read(MAX_DOCUMENT + 1))]
        if raw
        else (plan.pipeline.read_file or json_bodies)(file)
    )
    bridge = bridge_for(plan)
    subject = as_text(subject) or (bridge.subject if bridge else "")
    label = Label(subject, None if key is None else os.fsencode(key), headers)
    broker = bridge if bridge and bridge.publishes else None
    count = run(settings, lambda kafka: _send(plan, kafka, broker, iter(bodies), label))
    if not count:
        raise StreamappError(f"{file.name} holds no message. To send an empty one, add --raw")
    if as_json:
        print_json({"pipeline": pipeline, "sent": count})
    else:
        way = plan.source if broker else "kafka"
        click.echo(f"Sent {count:,} message{'s' * (count != 1)} to {pipeline} through {way}.")


async def _send(
    plan: Plan, kafka: Kafka, bridge: Bridge | None, bodies: Iterator[bytes], label: Label
) -> int:
    count = 0
    if not bridge:
        await TopicLayout(plan, kafka).require()
    try:
        # In a thread, so that a slow pipe does not starve the connection's heartbeats.
        while chunk := await asyncio.to_thread(_take, bodies):
            await (bridge.send(chunk, label) if bridge else _write(plan, kafka, chunk, label))
            count += len(chunk)
    except StreamappError as error:
        if count:
            raise StreamappError(f"{error}. The first {count:,} messages were sent") from None
        raise
    finally:
        if bridge:
            await bridge.close()
    return count


def _take(bodies: Iterator[bytes]) -> list[bytes]:
    chunk, size = [], 0
    for body in bodies:
        chunk.append(body)
        size += len(body)
        if len(chunk) >= _CHUNK_COUNT or size >= _CHUNK_BYTES:
            break
    return chunk


async def _write(plan: Plan, kafka: Kafka, bodies: Sequence[bytes], label: Label) -> None:
    def envelope() -> Envelope:
        return Envelope(
            VERSION,
            f"sent:{uuid.uuid4().hex}",
            time.time(),
            label.subject,
            headers=label.headers,
            source_key=bounded_source_key(label.key),
        )

    arrivals = [(envelope(), body) for body in bodies]
    await InputProducer(plan, kafka).write_once(arrivals)


def json_bodies(file: BinaryIO) -> Iterator[bytes]:
    """Lines are sent as they are, malformed ones too: judging them is the pipeline's job."""
    text = io.TextIOWrapper(as_utf8(file), "utf-8", "surrogateescape")
    for line in iter(lambda: text.readline(MAX_DOCUMENT + 1), ""):
        if not (line := line.strip()):
            continue
        if line.startswith("[") or (line.startswith("{") and not _is_json(line)):
            yield from _documents(line + "\n" + text.read(MAX_DOCUMENT))
            break
        yield _line(line)


def _documents(text: str) -> list[bytes]:
    """Values that may span lines, with a list standing for its items."""
    _encode(text)
    bodies: list[bytes] = []
    read = 0
    try:
        for values, end in json_values(text):
            bodies += map(_encode, values)
            read = end
    except (ValueError, RecursionError) as error:
        rest = text[read:].lstrip()
        if rest.startswith(("[", "{\n")):
            raise StreamappError(f"the file is not valid JSON: {error}") from None
        # A broken line among lines.
        bodies += [_line(line.strip()) for line in rest.split("\n") if line.strip()]
    return bodies


def _line(text: str) -> bytes:
    if not _is_json(text):
        click.echo(f"Warning: sending a line that is not JSON: {printable(text[:60])}", err=True)
    return _encode(text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _encode(text: str) -> bytes:
    return _bounded(text.encode(errors="surrogateescape"))


def _bounded(data: bytes) -> bytes:
    if len(data) > MAX_DOCUMENT:
        raise StreamappError("a message or JSON list is over 16 MiB: put one message on each line")
    return data
