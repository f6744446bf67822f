"""Runs a trace in a process of its own, for a worker, whose event loop has messages to deliver.

The request is pickled to its standard input. Each line of its output is JSON: progress, and then
the trace or an error.
"""

import asyncio
import contextlib
import os
import pickle
import sys
import time
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
import uvloop

from streamapp import redaction
from streamapp.connections.kafka import Kafka
from streamapp.errors import StreamappError
from streamapp.settings.model import Settings
from streamapp.settings.plans import load_plan
from streamapp.trace import ScanProgress, Trace, trace

_NICENESS = 10
_INTERVAL = 0.5
_SILENCE = 120.0
_LONGEST_LINE = 64 * 2**20


class Request(NamedTuple):
    settings: Settings
    pipelines: Sequence[str]
    id: str
    since: datetime | None
    until: datetime | None


class _News(msgspec.Struct):
    progress: ScanProgress | None = None
    trace: Trace | None = None
    error: str = ""


async def trace_apart(request: Request) -> AsyncGenerator[ScanProgress | Trace, None]:
    """Ends with the trace, or raises `StreamappError`. Closing it ends the process."""
    start = f"import os; os.nice({_NICENESS}); from {__name__} import serve; serve()"
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", start),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        limit=_LONGEST_LINE,
    )
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(pickle.dumps((request, redaction.remembered())))
        child.stdin.close()
        while line := await _next_line(child.stdout):
            with contextlib.suppress(ValueError):  # what a pipeline's module prints is not news
                news = msgspec.json.decode(line, type=_News)
                if news.error:
                    raise StreamappError(news.error)
                if told := news.trace or news.progress:
                    yield told
                if news.trace:
                    return
        raise StreamappError(
            f"the search ended with status {await child.wait()}: see this worker's log"
        )
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()


async def _next_line(output: asyncio.StreamReader) -> bytes:
    try:
        return await asyncio.wait_for(output.readline(), _SILENCE)
    except TimeoutError:
        raise StreamappError(
            f"the search made no progress for {_SILENCE:g} s: this machine is overloaded, or the "
            "pipeline's code hangs on a message"
        ) from None


def serve() -> None:
    request, secrets = pickle.load(sys.stdin.buffer)
    for secret in secrets:
        redaction.remember(secret)
    try:
        _tell(_News(trace=uvloop.run(_trace(request))))
    except StreamappError as error:
        _tell(_News(error=redaction.explain(error)))


async def _trace(request: Request) -> Trace:
    plans, told = [load_plan(request.settings, name) for name in request.pipelines], 0.0

    def progress(now: ScanProgress) -> None:
        nonlocal told
        if time.monotonic() - told > _INTERVAL:
            told = time.monotonic()
            _tell(_News(progress=now))

    kafka = Kafka(request.settings.kafka)
    try:
        return await trace(
            kafka, plans, request.id, since=request.since, until=request.until, progress=progress
        )
    finally:
        needs = [kafka, *(need for plan in plans for need in plan.pipeline.needs)]
        await asyncio.gather(*(need.close() for need in needs), return_exceptions=True)


def _tell(news: _News) -> None:
    sys.stdout.buffer.write(b"\n%s\n" % msgspec.json.encode(news))
    sys.stdout.buffer.flush()
