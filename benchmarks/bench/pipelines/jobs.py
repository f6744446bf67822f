"""A pipeline whose messages say how long to wait and whether to fail once. It notes each call."""

import asyncio
import json
import time
from pathlib import Path

from streamapp import Message, Pipeline, TransientError

_CALLS = "calls.txt"

jobs = Pipeline("jobs", identity=lambda message: (message.json["number"],))


@jobs.handler
async def work(message: Message) -> None:
    job = message.json
    await asyncio.sleep(job["wait"])
    with open(_CALLS, "a") as file:
        file.write(f"{job['number']} {message.attempt} {time.time()}\n")
    if job["fails"] and message.attempt == 1:
        raise TransientError("the job asked to fail")


def job(number: int, *, wait: float = 0, fails: bool = False) -> bytes:
    return json.dumps({"number": number, "wait": wait, "fails": fails}).encode()


def calls(directory: Path) -> list[tuple[int, int, float]]:
    """Each call's job, attempt and time, from the workers that ran in this directory."""
    lines = map(str.split, (directory / _CALLS).read_text().splitlines())
    return [(int(number), int(attempt), float(at)) for number, attempt, at in lines]


async def count_calls(directory: Path) -> int:
    return (directory / _CALLS).read_bytes().count(b"\n") if (directory / _CALLS).exists() else 0
