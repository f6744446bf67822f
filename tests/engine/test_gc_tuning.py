"""When the worker searches for garbage."""

import asyncio
from types import SimpleNamespace

import pytest

from streamapp.runtime import gc_tuning


@pytest.mark.parametrize(
    ("work", "cost", "small", "searches"),
    [
        pytest.param(0.01, 0.001, 2**40, [0, 50], id="idle"),
        pytest.param(2, 0.001, 2**40, list(range(61)), id="quick searches"),
        pytest.param(2, 0.25, 2**40, [0, 25, 50], id="slow searches"),
        pytest.param(2, 0.25, 2**20, list(range(61)), id="slow searches in a large process"),
    ],
)
async def test_slow_searches_are_rare_in_a_small_process(monkeypatch, work, cost, small, searches):
    looks, searched = 0, []

    async def sleep(seconds):
        nonlocal looks
        if (looks := looks + 1) > 60:
            raise asyncio.CancelledError

    stand_ins = {
        "asyncio": SimpleNamespace(sleep=sleep),
        "time": SimpleNamespace(
            process_time=lambda: looks * work, thread_time=lambda: len(searched) * cost
        ),
        "gc": SimpleNamespace(
            freeze=lambda: None,
            set_threshold=lambda count: None,
            collect=lambda: searched.append(looks),
        ),
        "_SMALL": small,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(gc_tuning, name, stand_in)
    with pytest.raises(asyncio.CancelledError):
        await gc_tuning.collect()
    assert searched == searches
