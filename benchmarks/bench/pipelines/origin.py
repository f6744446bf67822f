"""Importing this makes the worker tell whose code it runs: today's, or a release's."""

from pathlib import Path

from prometheus_client import Gauge

import streamapp

_CODE = Gauge("bench_code", "Where streamapp was imported from", ["directory"])
_CODE.labels(Path(streamapp.__file__).parents[1]).set(1)
