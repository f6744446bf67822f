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


async def verdict(
    joined: dict[object, Review], error: Exception, messages: Sequence[Message]
) -> Exception:
    """The error to go by, once each dependency that the call used has had its say."""
    for review in list(joined.values()):
        error = await review.failed(error, messages)
    return error


async def reviewed(
    call: Awaitable[_Answer | Exception], messages: Sequence[Message]
) -> _Answer | Exception:
    """``call`` gives its error, or its answer: perhaps a list, with an error for some messages."""
    token = reviews.set(joined := dict[object, Review]())
    try:
        answer: Any = await call
    finally:
        reviews.reset(token)
    if isinstance(answer, Exception):
        return await verdict(joined, answer, messages)
    results = answer if isinstance(answer, list) else [None]
    if not all(isinstance(result, BaseException) for result in results):
        for review in joined.values():
            review.succeeded()
    for index, (result, message) in enumerate(zip(results, messages, strict=False)):
        if isinstance(result, Exception):
            results[index] = await verdict(joined, result, [message])
    return answer  # type: ignore[no-any-return]
