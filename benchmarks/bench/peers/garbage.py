"""The worker's way to collect garbage, which every peer is given too."""

import asyncio
import threading

from streamapp.runtime import gc_tuning


def collect_as_the_worker_does() -> None:
    """Call it once the program is set up. In a thread, since not every peer has an event loop."""
    threading.Thread(target=asyncio.run, args=[gc_tuning.collect()], daemon=True).start()
