"""Gets an edited body from the operator."""

import contextlib
from typing import BinaryIO

import click

from streamapp.cli.dlq.display import print_review, print_warnings
from streamapp.deadletters import DeadLetters, Detail
from streamapp.errors import StreamappError
from streamapp.records import MAX_BODY
from streamapp.text import encoding_of

_MARKED = ("utf-8-sig", "utf-16")
"""Without a byte-order mark a body may be binary, and so is left as it is."""


def from_file(file: BinaryIO, detail: Detail) -> bytes:
    # Enough to tell a UTF-16 file that will fit from one that will not.
    body = _as_meant(file.read(2 * MAX_BODY + 4), detail.letter.exact_body())
    if not body:
        raise click.UsageError(f"{file.name} is empty")
    return body


async def from_editor(letters: DeadLetters, detail: Detail, *, ask: bool) -> bytes:
    """With ``ask``, shows how the edit reads and offers another go until the operator agrees."""
    body = original = await letters.body(detail)
    extension = ".json" if original.lstrip().startswith(b"{") else ".txt"
    while True:
        body = _as_meant(click.edit(body, extension=extension, require_save=False) or b"", original)
        if not original.endswith(b"\n"):  # editors add one
            body = body.removesuffix(b"\r\n" if body.endswith(b"\r\n") else b"\n")
        if not body or body == original:
            raise StreamappError("the body is empty or unchanged, so nothing was redriven")
        if not ask:
            return body
        review = await letters.review(detail, body)
        print_review(review)
        print_warnings(review)
        choices = click.Choice(["yes", "edit", "no"])
        answer = click.prompt("\nRedrive this", type=choices, default="edit", err=True)
        if answer == "yes":
            return body
        if answer == "no":
            raise click.Abort


def _as_meant(body: bytes, original: bytes) -> bytes:
    """Without the byte-order mark and the UTF-16 that Windows tools add on saving."""
    encoding = encoding_of(body)
    if encoding in _MARKED and encoding != encoding_of(original):
        with contextlib.suppress(UnicodeError):
            return body.decode(encoding).encode()
    return body
