"""The description of a pipeline: how to read its messages, and what to do with them."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import BinaryIO, Literal, TypeAlias, TypeVar

from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.message import Filtered, Message, Outcome, Result

Ordering: TypeAlias = Literal["loose", "retries", "strict"]
Handler: TypeAlias = Callable[[Message], Awaitable[Result]]
BatchHandler: TypeAlias = Callable[
    [Sequence[Message]], Awaitable[Sequence[Result | Exception] | None]
]
Restorer: TypeAlias = Callable[[Sequence[Message]], Awaitable[int | None]]
Observer: TypeAlias = Callable[[Sequence[Outcome]], Awaitable[None]]
Tracer: TypeAlias = Callable[[Message], Awaitable[str | None]]
Lookup: TypeAlias = Callable[[Message], Awaitable[str | bytes | None]]
Finder: TypeAlias = Callable[[str], Awaitable[tuple[str, ...] | datetime | None]]

_Handler = TypeVar("_Handler", bound=Handler)
_BatchHandler = TypeVar("_BatchHandler", bound=BatchHandler)
_Step = TypeVar("_Step", bound=Callable[..., object])


@dataclass
class Steps:
    """The async functions that a pipeline has registered. Not part of the public API."""

    handler: Handler | None = None
    routes: dict[str, Handler] = field(default_factory=dict)
    batch_handler: BatchHandler | None = None
    restore: Restorer | None = None
    republish: Restorer | None = None
    observe: Observer | None = None
    trace: Tracer | None = None
    stored: Lookup | None = None
    find: Finder | None = None

    async def call(self, messages: Sequence[Message]) -> Sequence[Result | Exception]:
        """Whichever handler there is. A plain one is given a single message."""
        if self.handler:
            return [await self.handler(messages[0])]
        assert self.batch_handler
        results = await self.batch_handler(messages)
        if results is None:
            return [None] * len(messages)
        if len(results) != len(messages):
            raise TypeError(
                f"the batch handler returned {len(results)} results for {len(messages)} messages"
            )
        return list(results)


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
    accept: Callable[[Message], bool | Filtered] | None = None
    """A message that is not accepted is filtered, and makes no later one a duplicate."""
    order_key: Callable[[Message], str | bytes | None] | None = None
    """Messages with one key keep their order. Default: the identity."""
    ordering: Ordering = "loose"
    """Whether later messages of a key wait for one that is retried, or also for a dead letter."""
    lane: Callable[[Message], object] | None = None
    """Who a message is for, such as a customer. A lane has limits and a breaker of its own."""
    route: Callable[[Message], str] | None = None
    """Chooses among the handlers registered with `on`. Default: ``message.subject``."""
    transaction: Dependency | None = None
    """A `Postgres` from ``needs``. Each call of a handler is one transaction, made exactly once."""
    replayable: bool = False
    """A replay may run the handler again for the transactions that a restored database lacks."""
    fingerprint: Callable[[Message], bytes] | None = None
    """A content hash. A repeat with another fingerprint reaches the handler, which decides."""
    split: Callable[[bytes], Sequence[bytes]] | None = None
    """Cuts a body that carries several messages into one body for each."""
    split_early: bool = False
    """Split before the partition is chosen, so that each part has an order key of its own."""
    read_file: Callable[[BinaryIO], Iterable[bytes]] | None = None
    """The bodies in a file given to ``streamapp send``. Default: its JSON values."""
    identity_fields: Sequence[str] = ()
    """Names for the identity's parts. They are recorded, and a change stops the worker."""
    noun: str = "message"
    """What the logs call one message, before the first part of its identity."""
    _steps: Steps = field(default_factory=Steps, init=False, repr=False)

    def handler(self, function: _Handler) -> _Handler:
        """Do the work for each message whose route `on` does not name. Keys run concurrently."""
        return self._register("handler", function)

    def on(self, *routes: str) -> Callable[[_Handler], _Handler]:
        """Do the work for the messages with one of these routes."""
        if not routes or not all(isinstance(route, str) for route in routes):
            raise SetupError(f'pipeline {self.name}: name a route, as in @{self.name}.on("paid")')

        def register(function: _Handler) -> _Handler:
            name = self._name_of(function)
            if self._steps.batch_handler:
                raise SetupError(f"pipeline {self.name} has a batch handler: remove it or {name}")
            for route in routes:
                if (rival := self._steps.routes.setdefault(route, function)) is not function:
                    raise SetupError(
                        f"pipeline {self.name} has two handlers for {route!r}: "
                        f"remove {self._name_of(rival)} or {name}"
                    )
            return function

        return register

    def batch_handler(self, function: _BatchHandler) -> _BatchHandler:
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

    def stored(self, function: Lookup) -> Lookup:
        """Fetch the body that is stored in a message's place, to show beside a ``conflict``."""
        return self._register("stored", function)

    def find(self, function: Finder) -> Finder:
        """Let ``streamapp trace`` take the id of a row or ticket.

        Return its message's identity, or ``received_at`` if that has none. None for any other text.
        """
        return self._register("find", function)

    def _name_of(self, function: Callable[..., object]) -> str:
        name = getattr(function, "__qualname__", repr(function))
        is_async = inspect.iscoroutinefunction(function)
        if not is_async:
            raise SetupError(f"pipeline {self.name}: {name} must be declared with `async def`")
        return name

    def _register(self, step: str, function: _Step) -> _Step:
        name = self._name_of(function)
        handlers = ("handler", "batch_handler", *("routes",) * (step == "batch_handler"))
        rivals = handlers if step.endswith("handler") else (step,)
        if any(getattr(self._steps, rival) for rival in rivals):
            raise SetupError(f"pipeline {self.name} has a {rivals[0]} already: remove it or {name}")
        setattr(self._steps, step, function)
        return function
