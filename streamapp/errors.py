"""The errors that decide what becomes of a message.

StreamappError
├── PermanentError    a dead letter at once
├── TransientError    a retry, like any other exception, but able to name its delay
├── DependencyDown    a hold: the message waits in place and spends no attempt
│   └── Unavailable   the same, and never the message's fault
│       └── Doubtful  the same, until other messages show otherwise
└── SetupError        wrong settings or missing resources: a command or a worker stops
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 366 * 86400.0
"""A time that is stored must be finite."""


class StreamappError(Exception):
    """An error whose text is written for an operator, and needs no traceback."""


class PermanentError(StreamappError):
    """Trying again cannot help. ``kind`` labels the dead letter."""

    kind = "permanent"
    message_id = ""
    """A decoder may set it, to name a message whose identity it cannot read."""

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


class Doubtful(Unavailable):
    """An outage, unless other messages succeed. So they are let ahead of this one."""


class SetupError(StreamappError):
    """Nothing can run until a person acts. The text names the cause and the remedy."""


class Panic(Exception):
    """A team's code raised something that is no `Exception`, such as a Rust extension's panic."""

    def __init__(self, raised: BaseException) -> None:
        super().__init__(repr(raised))
        self.__cause__ = raised


@contextmanager
def containing_panics() -> Iterator[None]:
    """Around awaits of a team's code. Only the cancellation of this very task passes as it is."""
    try:
        yield
    except Exception:
        raise
    except BaseException as raised:
        task = asyncio.current_task()
        if isinstance(raised, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise Panic(raised) from raised


def as_exception(raised: BaseException) -> Exception:
    while isinstance(raised, BaseExceptionGroup):  # from a TaskGroup: the first error is the cause
        raised = raised.exceptions[0]
    return raised if isinstance(raised, Exception) else Panic(raised)


def retry_after(error: Exception) -> float:
    """Lenient, because it is often a header's text, or None where there was no header."""
    try:
        asked = (
            float(error.retry_after) if isinstance(error, TransientError | DependencyDown) else 0
        )
    except (TypeError, ValueError):
        return 0
    return min(asked, _LONGEST_WAIT) if asked > 0 else 0


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and then what led to it."""
    cause: BaseException | None = error
    for _ in range(10):  # a chain can be a loop
        if cause is None:
            return
        yield cause
        cause = cause.__cause__ or cause.__context__


def unforeseen(error: BaseException) -> BaseException | None:
    """The exception behind a failure, if it is probably a bug and so worth a traceback."""
    if isinstance(error, Panic) or (type(error) is PermanentError and error.kind == "poison"):
        return error.__cause__
    return None if isinstance(error, StreamappError) else error
