"""The shipped telegram pipeline, and a count of the worker's asyncio tasks."""

import asyncio
import contextlib

from prometheus_client import Gauge

from agents.telegrams.pipeline import Settings, build
from benchmarks.bench.pipelines import origin  # noqa: F401

__all__ = ["Settings", "build"]


def _tasks() -> int:
    with contextlib.suppress(RuntimeError):  # registering collects, before any loop runs
        return len(asyncio.all_tasks())
    return 0


Gauge("bench_tasks", "Tasks on the event loop").set_function(_tasks)
