"""Reads what visitors send: filters in the address, and fields in a form."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import cast

from aiohttp import web

from streamapp.deadletters import STATUSES, BadRequest, Filter, Status
from streamapp.records import MAX_BODY, as_text
from streamapp.settings.bounds import parse_time

_FILTER_KEYS = ("id", "group", "pipeline", "kind", "status", "since", "until", "text")
_MAX_TERM = 200
_MAX_FORM = 6 * MAX_BODY  # the editor spends four characters on a byte of binary, beside a file


def terms_of(request: web.Request) -> dict[str, str]:
    """The filter as it was typed, for forms and links."""
    terms = {key: as_text(request.query.get(key)).strip() for key in _FILTER_KEYS}
    for key, term in terms.items():
        if len(term) > _MAX_TERM:
            raise BadRequest(f"shorten the filter's {key} to {_MAX_TERM} characters")
    return {key: term for key, term in terms.items() if term}


def filter_of(terms: Mapping[str, str]) -> Filter:
    status = terms.get("status", "open")
    if status not in (*STATUSES, "all"):
        raise BadRequest(f"the status must be one of {', '.join(STATUSES)} or all")
    return Filter(
        ids=(terms["id"],) if "id" in terms else (),
        groups=(terms["group"],) if "group" in terms else (),
        pipeline=terms.get("pipeline"),
        kind=terms.get("kind"),
        status=None if status == "all" else cast(Status, status),
        since=time_of(terms.get("since", "")),
        until=time_of(terms.get("until", "")),
        text=terms.get("text", ""),
    )


def time_of(text: str) -> datetime | None:
    try:
        return parse_time(text).at if text.strip() else None
    except ValueError as error:
        raise BadRequest(str(error)) from None


def rate_of(text: str) -> float | None:
    if not text.strip():
        return None
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,3}", text.strip()) or not float(text):
        raise BadRequest("the rate must be a number above 0, such as 500, or empty for no limit")
    return float(text)


async def read_form(request: web.Request) -> tuple[dict[str, str], bytes | None]:
    """The fields, and the content of the file if one was chosen."""
    try:
        form = await request.clone(client_max_size=_MAX_FORM).post()
    except (ValueError, LookupError):
        raise BadRequest("the form cannot be read: send it again from the console") from None
    fields, upload = {}, None
    for name, value in form.items():
        if isinstance(value, web.FileField):
            with value.file:
                upload = value.file.read()
        elif isinstance(value, str):
            fields[name] = value
    return fields, upload
