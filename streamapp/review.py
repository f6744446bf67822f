"""Lets a dependency hear how a call that used it ended, and say whose fault a failure is."""

from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from streamapp.message import Message

_Answer = TypeVar("_Answer")


class Review(Protocol):
    """One dependency's view of one call."""

    def succeeded(self) -> None: ...

    async def failed(self, error: Exception, messages: Sequence[Message]) -> Exception:
        """The error to go by, for these messages."""


reviews: ContextVar[dict[object, Review] | None] = ContextVar("reviews", default=None)
"""Those of the call that this task works for, by dependency."""


async def reviewed(
    call: Awaitable[_Answer | Exception], messages: Sequence[Message]
) -> _Answer | Exception:
    """``call`` gives its error, or its answer: perhaps a list, with an error for some messages."""
    token = reviews.set(joined := dict[object, Review]())
    try:
        answer: Any = await call
    finally:
        reviews.reset(token)
    for review in list(joined.values()):
        if isinstance(answer, Exception):
            answer = await review.failed(answer, messages)
        elif isinstance(answer, list):
            if not all(isinstance(result, BaseException) for result in answer):
                review.succeeded()
            answer = [
                await review.failed(result, [message]) if isinstance(result, Exception) else result
                for result, message in zip(answer, messages, strict=False)
            ]
        else:
            review.succeeded()
    return answer  # type: ignore[no-any-return]
