"""Makes an output's check fail after a refusal that only a real message could have met."""

import contextlib
import time
from collections.abc import Iterator

from streamapp.errors import DependencyDown

_SECONDS = 5.0


class Doubt:
    """It lapses by itself, since nothing but the next send can show that the refusal is over."""

    def __init__(self) -> None:
        self._refusal: DependencyDown | None = None
        self._until = 0.0

    def note(self, refusal: DependencyDown) -> None:
        self._refusal, self._until = refusal, time.monotonic() + _SECONDS

    @contextlib.contextmanager
    def after_looking(self) -> Iterator[None]:
        """Around a check. One that sees the trouble for itself will also see its end."""
        try:
            yield
        except DependencyDown:
            self._refusal = None
            raise
        if self._refusal and time.monotonic() < self._until:
            raise DependencyDown(self._refusal.dependency, self._refusal.reason)
