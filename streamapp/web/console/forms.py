"""Reads what visitors send: filters in the address, and fields in a form."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from aiohttp import web

from streamapp.deadletters import STATUSES, BadRequest, Filter, Status
from streamapp.deadletters.actions import MAX_REASON
from streamapp.records import MAX_BODY, as_text
from streamapp.settings.bounds import in_words, parse_time
from streamapp.web.console.context import CONSOLE

_T = TypeVar("_T")

_FILTER_KEYS = (
    "about",
    "id",
    "group",
    "job",
    "pipeline",
    "kind",
    "status",
    "since",
    "until",
    "text",
)
_OWN_KEYS = ("as_of", "back")
"""What an action's question adds: what it counted, and the list that it came from."""
_MAX_TERM = 200
_MAX_OWN = 3000
_MAX_FORM = 6 * MAX_BODY  # the editor spends four characters on a byte of binary, beside a file


class Terms(dict[str, str]):
    """A form's values as they were typed. `parts.field` shows each error beside its field."""

    def __init__(self, values: Mapping[str, str]) -> None:
        super().__init__(values)
        self.errors: dict[str, str] = {}
        """By field."""

    def read(self, name: str, parse: Callable[[str], _T]) -> _T | None:
        """None if the field is empty, or if ``parse`` raises ValueError, which is noted."""
        try:
            return parse(self[name]) if self.get(name, "").strip() else None
        except ValueError as error:
            self.errors[name] = str(error)
            return None


def terms_of(request: web.Request) -> Terms:
    """The filter in the address. A page with its form shows the ``errors``, with status 400."""
    given = {key: as_text(request.query.get(key)).strip() for key in (*_FILTER_KEYS, *_OWN_KEYS)}
    given["id"] = as_text(",".join(request.query.getall("id", ()))).strip()
    terms = Terms({key: term for key, term in given.items() if term})
    _read_filter(terms)
    pipelines = [plan.name for plan in request.app[CONSOLE].plans]
    if terms.get("pipeline") not in (None, *pipelines):
        terms.errors["pipeline"] = f"no pipeline {terms['pipeline'][:50]!r} is configured"
    return terms


def filter_of(values: Mapping[str, str]) -> Filter:
    """Raises `BadRequest` for the first bad value."""
    terms = Terms(values)
    filter = _read_filter(terms)
    for error in terms.errors.values():
        raise BadRequest(error)
    return filter


def _read_filter(terms: Terms) -> Filter:
    status = terms.get("status", "open")
    if status not in (*STATUSES, "all"):
        terms.errors["status"] = f"the status must be one of {', '.join(STATUSES)} or all"
    since = terms.read("since", lambda text: parse_time(text).at)
    until = terms.read("until", lambda text: parse_time(text, end=True).at)
    if since and until and since >= until:
        terms.errors["until"] = (
            f"the range ends before it begins: from {in_words(since)} to {in_words(until)}"
        )
    for key, term in terms.items():
        if len(term) > (most := _MAX_OWN if key in ("id", *_OWN_KEYS) else _MAX_TERM):
            terms.errors[key] = f"shorten the filter's {key} to {most:,} characters"
    return Filter(
        ids=tuple(terms["id"].split(",")) if "id" in terms else (),
        groups=(terms["group"],) if "group" in terms else (),
        pipeline=terms.get("pipeline"),
        kind=terms.get("kind"),
        status=None if status == "all" else cast(Status, status),
        since=since,
        until=until,
        text=terms.get("text", ""),
        about=terms.get("about", ""),
        job=terms.get("job", ""),
        as_of=terms.get("as_of", ""),
    )


def rate_of(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,3}", text.strip()) or not float(text):
        raise ValueError("the rate must be a number above 0, such as 500, or empty for no limit")
    return float(text)


def reason_of(text: str) -> str:
    if len(reason := as_text(text).strip()) > MAX_REASON:
        raise ValueError(f"shorten the reason to {MAX_REASON:,} characters")
    return reason


async def read_form(request: web.Request) -> tuple[Terms, bytes | None]:
    """The fields, and the content of the file if one was chosen."""
    try:
        form = await request.clone(client_max_size=_MAX_FORM).post()
    except (ValueError, LookupError):
        raise BadRequest("the form cannot be read: send it again from the console") from None
    fields, upload = Terms({}), None
    for name, value in form.items():
        if isinstance(value, web.FileField):
            with value.file:
                upload = value.file.read()
        elif isinstance(value, str):
            fields[name] = value
    return fields, upload
