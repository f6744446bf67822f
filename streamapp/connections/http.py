"""An HTTP service, with its failures sorted into permanent, transient and down."""

import asyncio
import base64
import math
import re
import ssl
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any

import httpx

from streamapp.connections.causes import why_not_connected
from streamapp.dependency import Dependency, refuse_in_a_replay
from streamapp.errors import DependencyDown, PermanentError, SetupError, TransientError
from streamapp.records import without_secrets
from streamapp.redaction import explain, redact, remember
from streamapp.settings.types import Tls

MAX_REPLY = 16 * 1024 * 1024
MAX_RETRY_AFTER = 3600.0
MAX_PAUSE = 300.0
"""A Retry-After that holds the whole pipeline is trusted for less long than one for a message."""

_MOST_IDLE = 100
"""Connections kept for reuse by an `Http` that calls any host."""
_EXCERPT = 200
_DOWN = {401, 407, 502, 503, 504}
# 409 is also the answer while an earlier call with the same Idempotency-Key is still running.
_TRANSIENT = {408, 409, 425, 429}
_NOT_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout)


class Calls:
    """What the calls within `Http.watch` may have done."""

    def __init__(self) -> None:
        self._writes = 0
        """Calls other than GET and HEAD that were not refused."""
        self._refusal: Exception | None = None

    def refused(self, error: BaseException) -> bool:
        """Whether ``error`` is a call's definite refusal, and no other call changed anything."""
        return error is self._refusal and not self._writes

    @contextmanager
    def during(self, method: str) -> Iterator[None]:
        writes = method.upper() not in ("GET", "HEAD")
        self._writes += writes
        try:
            yield
        except Exception as error:
            cause = error.__cause__
            status = cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else 0
            # A 409 may be about the effect of an earlier call.
            if isinstance(cause, _NOT_CONNECTED) or (400 <= status < 500 and status != 409):
                self._writes -= writes
                self._refusal = error
            raise


_watched: ContextVar[Calls | None] = ContextVar("watched", default=None)


class Http(Dependency):
    """Calls return a 2xx response, or raise an error that tells the engine what to do.

    The error's ``__cause__`` is httpx's own. `httpx.ConnectError` and `httpx.ConnectTimeout` mean
    that nothing was sent, and `httpx.HTTPStatusError` has the response.

    Without ``base_url`` it takes whole URLs, such as each customer's own. It then remembers nothing
    of any host and its check always passes, so that a failure concerns only the message's lane.
    """

    def __init__(
        self,
        base_url: str | None = None,
        *,
        check: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        auth: tuple[str, str] | httpx.Auth | None = None,
        timeout: float = 10,
        ca_file: str | Path | None = None,
        cert_file: str | Path | None = None,
        key_file: str | Path | None = None,
    ) -> None:
        self._any_host = base_url is None
        self._url = httpx.URL() if base_url is None else _service_url(base_url)
        self.name = name or self._url.netloc.decode() or "http"
        self._check_path = check
        self._headers = {key: value.strip() for key, value in (headers or {}).items()}
        self._auth = auth
        self._timeout = timeout
        files = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}
        self._files = {key: file for key, file in files.items() if file}
        if self._files and self._url.scheme == "http":
            raise SetupError(f"{self.name}: {min(self._files)} is set, so the URL must be https://")
        self._clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
        self._paused_until, self._pause_reason = 0.0, ""
        self._last_down = -math.inf
        for key, value in self._headers.items():
            if not (value.isascii() and value.isprintable()):
                raise SetupError(f"{self.name}: the header {key} must be one line of ASCII text")
        self._secrets = _secret_values(self._headers)
        login = auth if isinstance(auth, tuple) else (self._url.username, self._url.password)
        if any(login):
            self._secrets += [
                login[1] or login[0],
                base64.b64encode(":".join(login).encode()).decode(),
            ]
        if self._any_host and (auth or self._secrets):
            raise SetupError(
                f"{self.name}: without a base URL, these credentials would go to every host: "
                "give each call its own, in headers="
            )
        if self._any_host and check:
            raise SetupError(
                f"{self.name}: without a base URL there is no host to check: remove check="
            )
        for secret in self._secrets:
            remember(secret)

    async def request(
        self, method: str, path: str, *, accept: Collection[int] = (), **options: Any
    ) -> httpx.Response:
        """``accept`` lists more statuses to return. The options are httpx's, such as ``json``."""
        refuse_in_a_replay(self.name)
        with (_watched.get() or Calls()).during(method):
            return await self._request(method, path, accept, options)

    @staticmethod
    @contextmanager
    def watch() -> Iterator[Calls]:
        """Follow every `Http`'s calls in this block, to tell if it is safe to repeat."""
        token = _watched.set(calls := Calls())
        try:
            yield calls
        finally:
            _watched.reset(token)

    async def _request(
        self, method: str, path: str, accept: Collection[int], options: dict[str, Any]
    ) -> httpx.Response:
        asked = time.monotonic()
        response = await self._exchange(method, path, options)
        status = response.status_code
        # An ingress without a route says 404 too, which must not pass for "there is none".
        if response.is_success or (
            status in accept
            and (status != 404 or path == self._check_path or await self._up_since(asked))
        ):
            return response
        reason = self._describe(response)
        cause = httpx.HTTPStatusError(reason, request=response.request, response=response)
        if status in _DOWN:
            self._pause(response, reason)
            server = self._server(response.request)
            raise DependencyDown(server, reason, retry_after=_retry_after(response)) from cause
        if status in _TRANSIENT or status >= 500:
            raise TransientError(reason, retry_after=_retry_after(response)) from cause
        # These may concern this message, or all: a revoked key, a lost route, a login page.
        doubtful = status in (403, 404) or response.is_redirect
        if doubtful and (status in accept or not await self._up_since(asked)):
            raise DependencyDown(self.name, reason) from cause
        raise PermanentError(reason) from cause

    async def get(self, path: str, **options: Any) -> httpx.Response:
        return await self.request("GET", path, **options)

    async def post(self, path: str, **options: Any) -> httpx.Response:
        return await self.request("POST", path, **options)

    async def put(self, path: str, **options: Any) -> httpx.Response:
        return await self.request("PUT", path, **options)

    async def patch(self, path: str, **options: Any) -> httpx.Response:
        return await self.request("PATCH", path, **options)

    async def delete(self, path: str, **options: Any) -> httpx.Response:
        return await self.request("DELETE", path, **options)

    def configure(self, settings: Any, pipeline: str) -> None:
        if self._files:
            _ = self._tls  # An unreadable file stops the worker now, not at the first call.

    async def check(self) -> None:
        try:
            await self._check()
        except DependencyDown:
            self._last_down = time.monotonic()
            raise

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    async def _up_since(self, moment: float) -> bool:
        """Whether the check path answers now, and has not been seen failing since then."""
        if self._check_path is None:
            return True
        with suppress(DependencyDown):
            await self.check()
        return self._last_down < moment

    async def _check(self) -> None:
        if self._any_host:
            return
        if (left := self._paused_until - time.monotonic()) > 0:
            raise DependencyDown(
                self.name, f"{self._pause_reason} (Retry-After: {left:.0f} s left)"
            )
        if self._check_path is None:
            await self._connect()
            return
        try:
            response = await self._exchange("GET", self._check_path, {})
        except (PermanentError, TransientError) as error:
            raise DependencyDown(self.name, str(error)) from error.__cause__
        if not response.is_success:
            self._pause(response, reason := self._describe(response))
            cause = httpx.HTTPStatusError(reason, request=response.request, response=response)
            raise DependencyDown(self.name, reason) from cause

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        return Tls.model_validate({"enabled": self._url.scheme != "http", **self._files}).context()

    def _client(self) -> httpx.AsyncClient:
        # An Http at a module's top level can outlive a loop, and its connections cannot.
        if (loop := asyncio.get_running_loop()) not in self._clients:
            idle = _MOST_IDLE if self._any_host else None
            no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
            client = httpx.AsyncClient(
                base_url=self._url,
                headers=self._headers,
                auth=self._auth,
                cookies=no_cookies if self._any_host else None,
                timeout=self._timeout,
                verify=self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                # The pipeline's concurrency is the limit. A lower one would let a host that hangs
                # keep the others waiting for a connection.
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=idle),
                trust_env=False,
            )
            self._clients = {loop: client}
        return self._clients[loop]

    async def _exchange(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        client = self._client()
        try:
            request = client.build_request(method, path, **options)
        except (httpx.InvalidURL, ValueError) as error:
            raise PermanentError(f"cannot make a {method} request: {explain(error)}") from error
        call, server = self._call(request), self._server(request)
        if fault := self._fault_of(request.url):
            raise PermanentError(f"{call}: {fault}") from httpx.InvalidURL(f"{call}: {fault}")
        try:
            return await self._read(await client.send(request, stream=True))
        except _NOT_CONNECTED as error:
            raise DependencyDown(server, f"{call}: {_cannot_connect(error)}") from error
        except httpx.LocalProtocolError as error:
            # Its text quotes the header, which may be a secret.
            raise PermanentError(f"{call}: a header is not valid in HTTP") from error
        except httpx.TimeoutException as error:
            raise TransientError(f"{call}: {server} did not answer in time") from error
        except (httpx.RequestError, ssl.SSLError) as error:
            # Under TLS 1.3 a server refuses a client certificate only after the handshake.
            hint = "it may want a client certificate" * bool(self._tls)
            reason = why_not_connected(error, if_closed=hint)
            raise TransientError(f"{call}: no whole answer: {reason}") from error

    def _fault_of(self, url: httpx.URL) -> str:
        if self._any_host:
            return (
                "" if _is_callable(url) else "expected a whole URL, such as https://a.example/hook"
            )
        # A link in a message or a reply must not take our credentials elsewhere.
        elsewhere = (url.scheme, url.netloc) != (self._url.scheme, self._url.netloc)
        return f"the URL is not on {self.name}" if elsewhere else ""

    def _server(self, request: httpx.Request) -> str:
        return request.url.netloc.decode()[:_EXCERPT] if self._any_host else self.name

    def _call(self, request: httpx.Request) -> str:
        """Without the query, where keys and personal data travel. A webhook's path is a key too."""
        path = request.url.raw_path.partition(b"?")[0].decode()
        target = self._server(request) if self._any_host else redact(path)[:_EXCERPT]
        return f"{request.method} {target}".rstrip()

    async def _read(self, response: httpx.Response) -> httpx.Response:
        """The same response with its body read, within a size and a deadline."""
        request, body = response.request, bytearray()
        try:
            async with asyncio.timeout(request.extensions["timeout"]["read"]):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY:
                        break
        except TimeoutError:
            raise httpx.ReadTimeout("the reply is too slow", request=request) from None
        finally:
            await response.aclose()
        if len(body) > MAX_REPLY and response.is_success:
            reason = f"{self._call(request)}: the reply is larger than {MAX_REPLY >> 20} MiB"
            raise PermanentError(reason) from httpx.ReadError(reason, request=request)
        response.headers.pop("Content-Encoding", None)
        whole = httpx.Response(
            response.status_code,
            headers=response.headers,
            content=bytes(body),
            request=request,
            extensions=response.extensions,
        )
        whole.elapsed = response.elapsed
        return whole

    async def _connect(self) -> None:
        tls = self._tls if self._url.scheme == "https" else None
        host, port = self._url.raw_host.decode(), self._url.port or (443 if tls else 80)
        try:
            async with asyncio.timeout(self._timeout):
                _, writer = await asyncio.open_connection(host, port, ssl=tls)
        except OSError as error:
            cause = httpx.ConnectError(explain(error))
            raise DependencyDown(self.name, _cannot_connect(error)) from cause
        writer.close()

    def _pause(self, response: httpx.Response, reason: str) -> None:
        """A hold ends when the check passes, so the check waits for Retry-After."""
        until = time.monotonic() + min(_retry_after(response), MAX_PAUSE)
        if until > self._paused_until:
            self._paused_until, self._pause_reason = until, reason

    def _describe(self, response: httpx.Response) -> str:
        request, status = response.request, response.status_code
        if response.has_redirect_location:
            detail = f"it redirects to {response.headers['Location'].partition('?')[0]}"
        else:
            detail = response.content[: 50 * _EXCERPT].decode(errors="replace")
        # Servers quote the credentials that they refuse. Mask before cutting, or half would show.
        for secret in (*self._secrets, *_secret_values(request.headers)):
            detail = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", detail)
        detail = " ".join("".join(c if c.isprintable() else " " for c in redact(detail)).split())
        excerpt = detail if len(detail) <= _EXCERPT else f"{detail[:_EXCERPT]}..."
        answer = f"{self._call(request)} answered {status} {httpx.codes.get_reason_phrase(status)}"
        return f"{answer.rstrip()}: {excerpt}" if excerpt else answer.rstrip()


def _service_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if not _is_callable(url) or url.query:
        raise SetupError(
            f"{redact(text)!r} is not a service's URL: expected one such as "
            "https://billing.example/api, without a query"
        )
    return url


def _secret_values(headers: Mapping[str, str]) -> list[str]:
    """Of "Bearer abc", the secret is "abc"."""
    shown = without_secrets(headers)
    return [
        text.split()[-1] for name, text in headers.items() if shown[name] != text and text.strip()
    ]


def _is_callable(url: httpx.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) <= 65535


def _cannot_connect(error: BaseException) -> str:
    if isinstance(error, httpx.ConnectTimeout | TimeoutError):
        return "cannot connect: no answer in time"
    return f"cannot connect: {why_not_connected(error)}"


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), MAX_RETRY_AFTER)
    if (then := _timestamp(text)) is None:
        return 0.0
    # The server's own clock, where it gives it, so that a difference between ours does not count.
    now = _timestamp(response.headers.get("Date", "")) or time.time()
    return min(max(then - now, 0.0), MAX_RETRY_AFTER)


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
