"""Follows a path such as ``alarm.id`` into a message."""

import reprlib
from typing import Any, NamedTuple

Document = dict[str, Any]


class Found(NamedTuple):
    value: Any = None
    problem: str = ""
    """Why the path leads nowhere. It follows "the field is"."""
    blocked: bool = False
    """It leads into a list, text or number, and so cannot be right."""


def follow(document: Document, path: str) -> Found:
    """Dots lead into objects, unless the rest of the path is itself a key."""
    value: Any = document
    place, rest = "", path
    while isinstance(value, dict):
        if rest in value:
            return Found(value[rest])
        step, dot, rest = rest.partition(".")
        if not dot or step not in value:
            where = f", since {place or 'the message'} has no {step!r}" if place or dot else ""
            return Found(problem=f"missing{where}")
        value, place = value[step], f"{place}.{step}".removeprefix(".")
    if value is None:
        return Found()
    problem = f"out of reach, since {place} is {reprlib.repr(value)} and not an object"
    return Found(problem=problem, blocked=True)
