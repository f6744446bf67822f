"""The rules for subjects and names."""

import re
from itertools import zip_longest

from streamapp.errors import SetupError

_LONGEST = 255


def require_subject(subject: str, setting: str, *, wildcards: bool = False) -> None:
    tokens = subject.split(".")
    spaced = " " in subject or not subject.isprintable()
    if spaced or not all(tokens) or ">" in tokens[:-1] or len(subject.encode()) > 4 * _LONGEST:
        raise SetupError(
            f"{setting} is {subject[:_LONGEST]!r}, which is not a NATS subject: "
            "write words without spaces, with one dot between them, and > only as the last"
        )
    if not wildcards and ("*" in tokens or ">" in tokens):
        raise SetupError(
            f"{setting} is {subject!r}, and nothing can be published to a wildcard: "
            "give a subject without * or >"
        )


def require_name(name: str, setting: str) -> None:
    if not (re.fullmatch(rf"[^\s.*>/\\]{{1,{_LONGEST}}}", name) and name.isprintable()):
        raise SetupError(
            f"{setting} is {name[:_LONGEST]!r}, which JetStream does not take as a name: "
            f"use up to {_LONGEST} characters, without spaces, dots, slashes, * or >"
        )


def overlap(one: str, other: str) -> bool:
    """Whether any subject matches both."""
    for left, right in zip_longest(one.split("."), other.split(".")):
        if left is None or right is None:
            return False
        if ">" in (left, right):
            return True
        if left != right and "*" not in (left, right):
            return False
    return True
