"""Sends a slow page in parts: its top at once, then its progress, and then the rest.

That needs no script and no reload, so the focus stays, and leaving the page ends the work.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Mapping

from aiohttp import web
from markupsafe import Markup

from streamapp.redaction import printable
from streamapp.web.console.problems import problem_of
from streamapp.web.console.rendering import render

log = logging.getLogger(__name__)

_BREAK = "<!-- the rest -->"
_PATIENCE = 1.0
_INTERIM = Markup(
    '<div class="interim card" role="status"><p>{}</p><progress{}></progress></div>\n'
)


class Meter:
    """How far the work has come."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.share: float | None = None
        self._shown = ""

    def news(self) -> bytes:
        """HTML, or white space if nothing has changed: only a write finds that the visitor left."""
        value = Markup("" if self.share is None else f' value="{self.share:.3f}"')
        before, self._shown = self._shown, _INTERIM.format(printable(self.text), value)
        return b"\n" if self._shown == before else self._shown.encode()


async def stream(
    request: web.Request,
    name: str,
    work: Awaitable[Mapping[str, object]],
    meter: Meter,
    **values: object,
) -> web.StreamResponse:
    """The template has ``{{ rest }}`` where the part that needs the work's values begins.

    If the work fails, that part gets a ``problem`` in their place.
    """

    def parts(**more: object) -> list[bytes]:
        page = render(request, name, status=200, **{"rest": Markup(_BREAK), **values, **more})
        return (page.text or "").encode().split(_BREAK.encode())

    task = asyncio.ensure_future(work)
    response = web.StreamResponse(headers={"X-Accel-Buffering": "no"})
    response.content_type, response.charset = "text/html", "utf-8"
    try:
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write(parts()[0] + meter.news())
            while not (await asyncio.wait([task], timeout=_PATIENCE))[0]:
                await response.write(meter.news())
            try:
                found = task.result()
            except Exception as error:
                found = {"problem": (problem := problem_of(error))}
                if problem.status == 500:
                    log.exception("The console failed to answer %s", request.path)
            await response.write_eof(parts(**found)[1])
    finally:
        task.cancel()
    return response
