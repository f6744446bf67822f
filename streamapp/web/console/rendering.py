"""Turns a template into a response."""

import secrets
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from aiohttp import web
from markupsafe import Markup

from streamapp.redaction import printable
from streamapp.settings.bounds import span
from streamapp.web.console import text
from streamapp.web.console.context import CONSOLE, USER

if TYPE_CHECKING:
    from jinja2 import Environment

ROOT = "/console"


def url(path: str = "", **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return ROOT + path + (f"?{urlencode(given, errors='replace')}" if given else "")


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def render(request: web.Request, name: str, *, status: int = 200, **values: object) -> web.Response:
    html = _templates().get_template(f"{name}.html")
    pipelines = [plan.name for plan in request.app[CONSOLE].plans]
    return web.Response(
        text=html.render(user=request.get(USER), pipelines=pipelines, **values),
        status=status,
        content_type="text/html",
    )


@cache
def _templates() -> "Environment":
    import jinja2  # on the first visit, so that a worker starts no slower for having a console

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(url=url, new_id=lambda: secrets.token_hex(8), shown=text.MAX_SHOWN)
    filters = (text.ago, text.counted, text.moment, text.number, text.prose, span)
    templates.filters.update(
        {function.__name__: function for function in (*filters, text.verbatim, text.visible)}
    )
    return templates


def _without_controls(value: object) -> object:
    """Escaping leaves terminal escapes and direction overrides alone."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
