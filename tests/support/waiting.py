import asyncio
import inspect
import time


async def eventually(probe, *, timeout=60):
    """Call `probe`, plain or async, until it gives something true, and return that."""
    result = await _poll(probe, bool, timeout)
    assert result, f"still {result!r} after {timeout} s"
    return result


async def until_equal(probe, expected, *, timeout=60):
    """Like `eventually`, but a failure shows how the last value differs."""
    last = await _poll(probe, lambda result: result == expected, timeout)
    assert last == expected, f"after {timeout} s: {last!r} != {expected!r}"


async def _poll(probe, suits, timeout):
    """The first result that suits or, once the time is up, the last. The probe's errors pass."""
    began = time.monotonic()
    while True:
        result = probe()
        if inspect.isawaitable(result):
            result = await result
        if suits(result) or (waited := time.monotonic() - began) > timeout:
            return result
        await asyncio.sleep(min(0.05 + waited / 8, 0.4))  # probes take the servers' cores
