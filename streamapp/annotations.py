"""Reads a handler's annotation, ``Message[T]``, and makes the decoder that it asks for."""

import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from pydantic import TypeAdapter, ValidationError

from streamapp.content import plain_json_text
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
    holder = type("Holder", (), {"__annotations__": {"message": annotation}})
    names = getattr(inspect.unwrap(handler), "__globals__", {})
    try:
        annotation = typing.get_type_hints(holder, names, {}, include_extras=True)["message"]
    except Exception:
        if "Message[" in str(annotation):
            raise
        return Any  # a bare one may name what is imported for type checkers alone
    if typing.get_origin(annotation) is not Message:  # a batch handler's Sequence[Message[T]]
        annotation = next(iter(typing.get_args(annotation)), None)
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
    decoder = msgspec.json.Decoder(kind)

    def decode(message: Message) -> object:
        try:
            # From the text, since a Decimal would lose digits on its way through a float.
            return decoder.decode(_json_text(message))
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # not strictly JSON, which `message.json` may yet read
            return msgspec.convert(message.json, kind, str_keys=True)

    return decode


def _with_pydantic(kind: Any) -> Decoder:
    adapter = TypeAdapter(kind)
    adapter.rebuild()  # a name that is still undefined would otherwise show at the first message
    return lambda message: adapter.validate_json(_json_text(message))


def _json_text(message: Message) -> str:
    return "null" if message.tombstone else plain_json_text(message.body) or message.text
