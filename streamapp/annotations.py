"""Reads a handler's annotation, ``Message[T]``, and makes the decoder that it asks for."""

import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from pydantic import TypeAdapter, ValidationError

from streamapp.errors import PermanentError
from streamapp.message import Message

Decoder: TypeAlias = Callable[[Message], object]

_MOST_FAULTS = 5


def decoder_for(handler: Callable[..., object]) -> Decoder | None:
    """None for a bare `Message`. Raises whatever shows that the type cannot be decoded."""
    kind = _value_type(handler)
    if kind is Any:
        return None
    name = kind.__name__ if isinstance(kind, type) else str(kind)
    convert = _with_pydantic(kind) if _is_foreign(kind) else _with_msgspec(kind)

    def decode(message: Message) -> object:
        try:
            return convert(message)
        except ValidationError as invalid:
            faults = "; ".join(
                f"{error['msg']} - at `{'.'.join(['$', *map(str, error['loc'])])}`"
                for error in invalid.errors()[:_MOST_FAULTS]
            )
        except msgspec.ValidationError as invalid:
            faults = str(invalid)
        what = "a tombstone" if message.tombstone else "the body"
        raise PermanentError(f"{what} is not a valid {name}: {faults}", kind="poison")

    return decode


def _value_type(handler: Callable[..., object]) -> Any:
    first = next(iter(inspect.signature(handler).parameters.values()), None)
    annotation = first.annotation if first else None
    # Evaluated only when it matters: a bare one may name what is imported for type checkers alone.
    if "Message[" not in str(annotation):
        return Any
    function = inspect.unwrap(handler)
    holder = type("Holder", (), {"__annotations__": {"message": annotation}})
    annotation = typing.get_type_hints(
        holder, getattr(function, "__globals__", {}), {}, include_extras=True
    )["message"]
    if typing.get_origin(annotation) is not Message:  # a batch handler's Sequence[Message[T]]
        annotation = typing.get_args(annotation)[0]
    return typing.get_args(annotation)[0] if typing.get_origin(annotation) is Message else Any


def _is_foreign(kind: Any) -> bool:
    """Whether it has a part that msgspec does not know, such as a pydantic model."""
    if hasattr(kind, "__pydantic_validator__"):
        return True
    try:
        msgspec.json.schema(kind)
    except TypeError:
        return True
    return False


def _with_msgspec(kind: Any) -> Decoder:
    return lambda message: msgspec.convert(
        None if message.tombstone else message.json, kind, str_keys=True
    )


def _with_pydantic(kind: Any) -> Decoder:
    adapter = TypeAdapter(kind)
    adapter.rebuild()  # a name that is still undefined would otherwise show at the first message
    return lambda message: adapter.validate_json("null" if message.tombstone else message.text)
