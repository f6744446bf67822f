"""The operator's console at ``/console``: server-rendered pages that need no JavaScript."""

import logging
from collections.abc import Sequence
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from streamapp.runtime.application import Application
from streamapp.runtime.reports import Reporter
from streamapp.settings.plans import Plan
from streamapp.web.console import (
    actions,
    editor,
    entries,
    lists,
    overview,
    pausing,
    stats,
    trace,
    waiting,
)
from streamapp.web.console.access import admit
from streamapp.web.console.context import CONSOLE, USER, Console
from streamapp.web.console.problems import LOCKED, Problem, problem_of
from streamapp.web.console.rendering import ROOT, render

log = logging.getLogger(__name__)

_ASSETS = {"console.css": "text/css", "live.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with less, browsers hide the Origin of our own forms
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def mount(app: Application, plans: Sequence[Plan], reporter: Reporter) -> Console:
    pages = web.Application(middlewares=[_guard])
    pages[CONSOLE] = Console(app, plans, reporter)
    pages.on_response_prepare.append(_add_headers)
    for name in _ASSETS:
        pages.router.add_get(f"/{name}", _asset)
    for module in (overview, lists, entries, editor, actions, trace, waiting, pausing, stats):
        pages.add_routes(module.routes)
    app.pages.add_subapp(ROOT, pages)
    return pages[CONSOLE]


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every page is closed to strangers unless named here, and every failure becomes a page."""
    app, page = request.app[CONSOLE].app, request.match_info.handler
    try:
        if page is not _asset:
            request[USER] = admit(request, app.settings.console, app.conf.web_bind) or ""
            if not request[USER] and page is not overview.show:
                return _explain(request, LOCKED)
        return await handler(request)
    except Exception as error:
        problem = problem_of(error)
        if problem.status == 500:
            log.exception("The console failed to answer %s", request.path)
        return _explain(request, problem)


def _explain(request: web.Request, problem: Problem) -> web.Response:
    response = render(request, "problem", status=problem.status, problem=problem)
    response.headers.update(problem.headers)
    return response


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


async def _asset(request: web.Request) -> web.Response:
    name = request.path.rpartition("/")[2]
    return web.Response(body=(files(__name__) / name).read_bytes(), content_type=_ASSETS[name])
