"""Takes ``POST /pipelines/NAME``, and answers 202 only once Kafka has the message."""

import asyncio
import contextlib
import hmac
import logging
import secrets
import time
from hashlib import blake2b

from aiohttp import web
from aiohttp.http import HttpProcessingError

from streamapp import metrics
from streamapp.bridges.base import Arrival, Bridge, InputProducer
from streamapp.bridges.http.listener import refusal, serving
from streamapp.connections.kafka import TIMEOUT
from streamapp.connections.rounds import Rounds
from streamapp.dependency import Finding
from streamapp.errors import DependencyDown
from streamapp.records import VERSION, Envelope, as_text, encode, is_secret, text_headers
from streamapp.settings.plans import Plan

log = logging.getLogger(__name__)

_BODY_TIMEOUT = 10.0
_STATUSES = (202, 400, 401, 408, 413, 503)


class HttpBridge(Bridge):
    """Every worker listens. The sender keeps a message until it has had a 202."""

    name = "ingress"
    exclusive = False

    def __init__(self, plan: Plan) -> None:
        assert plan.feed.token, "loading the plan has checked this"
        self._name = plan.name
        self._settings = plan.settings.ingress
        self._token = plan.feed.token.get_secret_value().encode()
        self._writes: Rounds[Arrival] | None = None
        """None until the topics are there, and once the worker is stopping."""
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._failing = False
        self._up = metrics.BRIDGE_UP.labels(plan.name)
        for status in _STATUSES:
            metrics.INGRESS_REQUESTS.labels(plan.name, status)

    def standing_by(self) -> contextlib.AbstractAsyncContextManager[None]:
        return serving(self._settings, self._name, self._answer)

    async def run(self, producer: InputProducer, stop: asyncio.Event) -> None:
        writes = self._writes = Rounds[Arrival](producer.write_once)
        self._up.set(1)
        try:
            await stop.wait()
            self._writes = None
            while self._in_flight:
                self._idle.clear()
                await self._idle.wait()
        finally:
            self._writes = None
            self._up.set(0)
            writes.cancel()

    async def check(self) -> None:
        """A port that cannot be had stops the worker, and Kafka has a check of its own."""

    async def survey(self) -> list[Finding]:
        settings = self._settings
        resource = f"HTTP endpoint {settings.addr}/pipelines/{self._name}"
        if settings.tls_context() or settings.is_loopback:
            return [Finding(resource, "ok")]
        risk = "the token travels unencrypted: set ingress.cert_file, unless a proxy ends TLS"
        return [Finding(resource, "warning", risk)]

    async def _answer(self, request: web.Request) -> web.Response:
        response = await self._admit(request)
        metrics.INGRESS_REQUESTS.labels(self._name, response.status).inc()
        return response

    async def _admit(self, request: web.Request) -> web.Response:
        scheme, _, token = as_text(request.headers.get("Authorization")).partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            token.strip().encode(), self._token
        ):
            reason = "send the pipeline's token as Authorization: Bearer TOKEN"
            return refusal(401, reason, {"WWW-Authenticate": "Bearer"})
        if (request.content_length or 0) > self._settings.max_body:
            return self._too_large()
        if self._writes is None:
            return _unavailable("the worker is waiting for Kafka, or stopping")
        if self._in_flight >= self._settings.max_requests:
            return _unavailable("too many requests are in flight")
        self._in_flight += 1
        try:
            return await self._take(request, self._writes)
        finally:
            self._in_flight -= 1
            self._idle.set()

    async def _take(self, request: web.Request, writes: Rounds[Arrival]) -> web.Response:
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT):
                async for chunk in request.content.iter_any():
                    if len(body) + len(chunk) > self._settings.max_body:
                        return self._too_large()
                    body += chunk
        except TimeoutError:
            return refusal(408, f"the body did not arrive within {_BODY_TIMEOUT:.0f} s")
        except (HttpProcessingError, web.RequestPayloadError, ConnectionError):
            return refusal(400, "the body is cut off or malformed")
        arrival = _arrival(request, bytes(body))
        del body
        try:
            async with asyncio.timeout(TIMEOUT):
                await writes.submit(arrival)
        except (DependencyDown, TimeoutError) as error:
            self._note(str(error) or f"Kafka has not confirmed a write within {TIMEOUT:.0f} s")
            return _unavailable("Kafka has not confirmed the message")
        self._note("")
        return web.json_response({"origin": arrival[0].origin}, status=202)

    def _too_large(self) -> web.Response:
        return refusal(413, f"the body is above the limit of {self._settings.max_body:,} bytes")

    def _note(self, problem: str) -> None:
        if problem:
            metrics.BRIDGE_ERRORS.labels(self._name).inc()
            if not self._failing:
                log.warning("The %s bridge answers 503: %s", self._name, problem)
        elif self._failing:
            log.info("The %s bridge takes messages again", self._name)
        self._failing = bool(problem)


def _unavailable(reason: str) -> web.Response:
    return refusal(503, f"{reason}: send it again", {"Retry-After": "1"})


def _arrival(request: web.Request, body: bytes) -> Arrival:
    """The body is in the origin's hash, so that a key used twice by mistake hides no message."""
    key = as_text(request.headers.get("Idempotency-Key"))
    name = blake2b(encode(key) + body, digest_size=16).hexdigest() if key else secrets.token_hex(16)
    headers = text_headers(pair for pair in request.headers.items() if not is_secret(pair[0]))
    return Envelope(VERSION, f"http:{name}", time.time(), transport_id=key, headers=headers), body
