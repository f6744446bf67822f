"""How many messages to offer a batch handler next, so that those which fail end up alone."""


class Bisector:
    """Halves the size of calls after a failure, and grows it again after successes."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._stride = largest
        self._suspects = 0
        """A failing message is among this many, counting from the next message."""
        self._costly = False

    @property
    def size(self) -> int:
        if not self._suspects:
            return self._stride
        return 1 if self._costly else max(self._suspects // 2, 1)

    @property
    def at_ease(self) -> bool:
        return not self._suspects and self._stride == self._largest

    def failed(self, size: int, *, costly: bool) -> None:
        """A call failed as a whole. After a timeout, single calls are quicker than halving."""
        self._suspects, self._costly = (size if size > 1 else 0), costly
        self._stride = 1  # one bad message is often followed by another

    def passed(self, size: int) -> None:
        self._suspects = max(self._suspects - size, 0)
        self._stride = min(self._stride * 4, self._largest) if not self._suspects else 1
