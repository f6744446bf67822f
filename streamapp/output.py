"""A broker that a pipeline sends messages to."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

import msgspec

from streamapp.dependency import Dependency
from streamapp.records import VERSION, as_bytes, as_text


class Send(msgspec.Struct, gc=False):
    """One message for an output. It can be stored as JSON, and delivered later."""

    body: bytes
    key: bytes | None = None
    headers: dict[str, str] = {}
    id: str = ""
    """The same whenever this send is repeated, so that a receiver can drop the repeat."""
    v: int = VERSION


class Output(Dependency):
    """A destination whose `check` fails whenever a send could not succeed."""

    address: str
    """Stable across restarts and unique within a pipeline, such as ``kafka:shop.invoices``."""

    async def send(
        self, body: object, *, key: object = None, headers: Mapping[str, str] | None = None
    ) -> None:
        """Return once the broker has confirmed the message, and otherwise raise.

        A body is bytes, text, or anything else as JSON. A key is bytes, or anything else as text.
        """
        send = Send(
            as_bytes(body),
            key if key is None or isinstance(key, bytes) else as_text(key).encode(),
            {as_text(name): as_text(value) for name, value in (headers or {}).items()},
        )
        self.verify(send)
        if record := intercept.get():
            record(self, send)
        else:
            await self.deliver([send])

    def verify(self, send: Send) -> None:
        """Raise `PermanentError` for all that can be known beforehand, such as the size.

        It leaves room for an ``id``, and works before `configure` and without a connection.
        """

    async def deliver(self, sends: Sequence[Send]) -> None:
        """Send in order, and return once all are confirmed. After an error, some may have left."""
        raise NotImplementedError


intercept: ContextVar[Callable[[Output, Send], None] | None] = ContextVar("intercept", default=None)
"""Takes the sends in place of the broker: within a transaction, a replay or a test."""
