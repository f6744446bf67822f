"""The errors that decide what becomes of a message.

StreamappError
├── PermanentError    a dead letter at once
├── TransientError    a retry, like any other exception, but able to name its delay
├── DependencyDown    a hold: the message waits in place and spends no attempt
│   └── Unavailable   the same, and never the message's fault
└── SetupError        wrong settings or missing resources: a command or a worker stops
"""


class StreamappError(Exception):
    """An error whose text is written for an operator, and needs no traceback."""


class PermanentError(StreamappError):
    """Trying again cannot help. ``kind`` labels the dead letter."""

    kind = "permanent"

    def __init__(self, reason: str, *, kind: str = "permanent") -> None:
        super().__init__(reason)
        self.kind = kind


class TransientError(StreamappError):
    """Trying again may help, though not sooner than ``retry_after`` seconds from now."""

    retry_after = 0.0

    def __init__(self, reason: str, *, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class DependencyDown(StreamappError):
    """A server is unreachable, refuses our login, is read-only or is out of resources.

    ``retry_after`` counts only where the message spends an attempt in place of a hold.
    """

    retry_after = 0.0

    def __init__(self, dependency: str, reason: str, *, retry_after: float = 0.0) -> None:
        super().__init__(f"{dependency} is down: {reason}")
        self.dependency = dependency
        self.reason = reason
        self.retry_after = retry_after


class Unavailable(DependencyDown):
    """An outage that no message can have caused, so it is held even while the checks pass."""


class SetupError(StreamappError):
    """Nothing can run until a person acts. The text names the cause and the remedy."""
