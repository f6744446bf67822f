"""Joins routes and typed handlers into the one decoder and handler that delivery runs."""

import copy
from collections.abc import Callable
from dataclasses import replace

from streamapp.annotations import Decoder, decoder_for
from streamapp.errors import PermanentError, SetupError
from streamapp.message import Message, Result
from streamapp.pipeline import Handler, Pipeline
from streamapp.redaction import explain

_MAX_ROUTE = 100


def resolve(pipeline: Pipeline) -> Pipeline:
    """The pipeline itself if it has neither. Raises `SetupError` for a type that is unusable."""
    steps = pipeline._steps
    default = steps.handler or steps.batch_handler
    handlers = [*steps.routes.values(), *filter(None, [default])]
    decoders = (
        {} if pipeline.decode else {handler: _decoder(pipeline, handler) for handler in handlers}
    )
    if not (steps.routes or any(decoders.values())):
        return pipeline
    resolved = copy.copy(pipeline)
    if not steps.routes:
        resolved.decode = decoders[handlers[0]]
        return resolved
    route, accept = pipeline.route or _subject, pipeline.accept

    def handler_of(message: Message) -> Handler | None:
        return steps.routes.get(route(message), steps.handler)

    def decode(message: Message) -> object:
        decoder = decoders.get(handler) if (handler := handler_of(message)) else None
        return decoder(message) if decoder else None

    def accept_routed(message: Message) -> bool:
        """A message that is filtered needs no handler."""
        if accept and not accept(message):
            return False
        if not handler_of(message):
            raise PermanentError(
                f"no handler takes the route {route(message)!r:.{_MAX_ROUTE}}: add one with "
                f"@{pipeline.name}.on, or @{pipeline.name}.handler for the rest",
                kind="unrouted",
            )
        return True

    async def handle(message: Message) -> Result:
        handler = handler_of(message)
        assert handler, "the message was accepted"
        return await handler(message)

    resolved.decode = decode if any(decoders.values()) else pipeline.decode
    resolved.accept = accept_routed
    resolved._steps = replace(steps, handler=handle, routes={})
    return resolved


def _subject(message: Message) -> str:
    return message.subject


def _decoder(pipeline: Pipeline, handler: Callable[..., object]) -> Decoder | None:
    try:
        return decoder_for(handler)
    except Exception as error:
        raise SetupError(
            f"pipeline {pipeline.name}: the annotation of {handler.__qualname__} cannot be decoded "
            f"from JSON ({explain(error).partition('. ')[0][:200]}). Use a pydantic model, "
            "a msgspec Struct or a dataclass from the module's top level, or give a `decode`"
        ) from None
