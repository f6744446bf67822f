import asyncio
import inspect
import time


async def eventually(probe, *, timeout=60):
    """Call `probe`, plain or async, until it gives something true, and return that."""
    began = time.monotonic()
    while True:
        result = probe()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"still {result!r} after {timeout} s")
        await asyncio.sleep(min(0.05 + waited / 8, 0.4))  # probes take the servers' cores


async def until_equal(probe, expected, *, timeout=60):
    """Like `eventually`, but a failure shows how the last value differs."""
    last = None

    async def matches():
        nonlocal last
        last = probe()
        if inspect.isawaitable(last):
            last = await last
        return last == expected

    try:
        await eventually(matches, timeout=timeout)
    except AssertionError:
        raise AssertionError(f"after {timeout} s: {last!r} != {expected!r}") from None
