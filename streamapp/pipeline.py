"""The description of a pipeline: how to read its messages, and what to do with them."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import BinaryIO, TypeAlias, TypeVar

from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.message import Message, Outcome, Result

Handler: TypeAlias = Callable[[Message], Awaitable[Result]]
BatchHandler: TypeAlias = Callable[
    [Sequence[Message]], Awaitable[Sequence[Result | Exception] | None]
]
Restorer: TypeAlias = Callable[[Sequence[Message]], Awaitable[int | None]]
Observer: TypeAlias = Callable[[Sequence[Outcome]], Awaitable[None]]
Tracer: TypeAlias = Callable[[Message], Awaitable[str | None]]

_Step = TypeVar("_Step", bound=Callable[..., object])


@dataclass
class Steps:
    """The async functions that a pipeline has registered. Not part of the public API."""

    handler: Handler | None = None
    batch_handler: BatchHandler | None = None
    restore: Restorer | None = None
    republish: Restorer | None = None
    observe: Observer | None = None
    trace: Tracer | None = None


@dataclass(eq=False)
class Pipeline:
    """A kind of message and the work to do for each.

    The functions given here read a message and do no I/O. Any error in one makes a dead letter.
    """

    name: str
    _: KW_ONLY
    identity: Callable[[Message], object] | None = None
    """A tuple such as (id, time) that repeats share. With an empty part there is no check."""
    needs: Sequence[Dependency] = ()
    decode: Callable[[Message], object] | None = None
    """Reads the body, once. What it returns becomes ``message.value``."""
    accept: Callable[[Message], bool] | None = None
    """A message that is not accepted is filtered, and leaves no marker."""
    order_key: Callable[[Message], str | bytes | None] | None = None
    """Messages with one key keep their order. Default: the identity."""
    fingerprint: Callable[[Message], bytes] | None = None
    """A content hash. A repeat with another fingerprint reaches the handler, which decides."""
    split: Callable[[bytes], Sequence[bytes]] | None = None
    """Cuts a body that carries several messages into one body for each."""
    read_file: Callable[[BinaryIO], Iterable[bytes]] | None = None
    """The bodies in a file given to ``streamapp send``. Default: its JSON values."""
    identity_fields: Sequence[str] = ()
    """Names for the identity's parts. They are recorded, and a change stops the worker."""
    noun: str = "message"
    """What the logs call one message, before the first part of its identity."""
    _steps: Steps = field(default_factory=Steps, init=False, repr=False)

    def handler(self, function: Handler) -> Handler:
        """Do the work for one message. Different order keys run concurrently."""
        return self._register("handler", function)

    def batch_handler(self, function: BatchHandler) -> BatchHandler:
        """Do the work for many messages, and return a result or an exception for each.

        Returning None means that all are done. If it raises, it is called again with smaller
        batches until the offenders are alone.
        """
        return self._register("batch_handler", function)

    def restore(self, function: Restorer) -> Restorer:
        """Put back what the database lacks for messages that were done before.

        It sends nothing outward, and returns how many it had to put back.
        """
        return self._register("restore", function)

    def republish(self, function: Restorer) -> Restorer:
        """Send done messages outward again, for ``streamapp replay --republish``."""
        return self._register("republish", function)

    def observe(self, function: Observer) -> Observer:
        """Hear of outcomes once they are durable. An error here is logged and changes nothing."""
        return self._register("observe", function)

    def trace(self, function: Tracer) -> Tracer:
        """Describe the row or ticket that a message led to, for ``streamapp trace``."""
        return self._register("trace", function)

    def _register(self, step: str, function: _Step) -> _Step:
        name = getattr(function, "__qualname__", repr(function))
        is_async = inspect.iscoroutinefunction(function)
        if not is_async:
            raise SetupError(f"pipeline {self.name}: {name} must be declared with `async def`")
        rivals = ("handler", "batch_handler") if step.endswith("handler") else (step,)
        if any(getattr(self._steps, rival) for rival in rivals):
            raise SetupError(f"pipeline {self.name} has a {rivals[0]} already: remove it or {name}")
        setattr(self._steps, step, function)
        return function
