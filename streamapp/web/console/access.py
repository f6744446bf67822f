"""Who may see and do what. Nothing is remembered between requests, so any worker can answer."""

import base64
import contextlib
import hashlib
import hmac
import ipaddress
import logging
import re
import socket

from aiohttp import web

from streamapp.redaction import printable
from streamapp.settings.model import ConsoleSettings
from streamapp.web.console.problems import Problem

log = logging.getLogger(__name__)

LOCAL_USER = "local console"
"""Who the audit trail names when no login is configured."""

_HOST = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_MAX_USER = 200


def admit(request: web.Request, settings: ConsoleSettings, bind: str) -> str | None:
    """The user, or None for a stranger who may see figures but no message. Raises `Problem`."""
    host = _host_name(request.headers.get("Host", ""))
    if not _is_ours(host, settings, bind):
        raise Problem(
            421,
            "This is not the console's address",
            "The console answers only to names that it knows, so that another site cannot pose "
            "as it. If this name is yours, add it to `console.allowed_hosts` in the settings.",
        )
    if request.method not in ("GET", "HEAD") and not _is_same_origin(request, settings):
        raise Problem(
            403,
            "That request did not come from the console",
            "Nothing was changed. Actions are accepted only from the console's own pages. Behind "
            "a proxy, pass on the Host header or list its name in `console.allowed_hosts`.",
        )
    if settings.users or settings.user_header:
        return _vouched_for(request, settings) or _logged_in(request, settings)
    # A proxy on this host can bring the outside to a loopback address.
    relayed = any(name in request.headers for name in _PROXY_HEADERS)
    return LOCAL_USER if _is_loopback(bind) and _is_loopback(host) and not relayed else None


def _host_name(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]).rstrip(".") if found else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _is_ours(host: str, settings: ConsoleSettings, bind: str) -> bool:
    """An address is always ours: only a name can be pointed here by somebody else."""
    names = ("localhost", bind, socket.gethostname(), *settings.allowed_hosts)
    return bool(host) and (_address(host) is not None or host in map(_host_name, names))


def _is_same_origin(request: web.Request, settings: ConsoleSettings) -> bool:
    """Browsers set both headers themselves, though the first only for HTTPS and loopback."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin", "").lower().partition("://")[2]
    return origin in (request.host.lower(), *settings.allowed_hosts)


def _vouched_for(request: web.Request, settings: ConsoleSettings) -> str | None:
    peer = _address(request.remote or "")
    proxies = map(ipaddress.ip_network, settings.trusted_proxies)
    if not (peer and any(peer in network for network in proxies)):
        return None
    # Of two, one may be the visitor's own, which the proxy has failed to remove.
    names = request.headers.getall(settings.user_header, [])
    return printable(names[0].strip())[:_MAX_USER] if len(names) == 1 else None


def _logged_in(request: web.Request, settings: ConsoleSettings) -> str:
    if not settings.users:
        raise Problem(
            403,
            "Come in through the proxy",
            f"The console takes your name from the `{settings.user_header}` header, and only from "
            f"an address in `console.trusted_proxies`. This request came from {request.remote}.",
        )
    if offered := _basic_login(request):
        matches = [
            name
            for name, user in settings.users.items()
            if _same(offered, f"{name}:{user.password.get_secret_value()}".encode())
        ]
        if matches:
            return matches[0]
        log.warning("The console refused a login from %s", request.remote)
    raise Problem(
        401,
        "Log in to use the console",
        "Reload the page, and give a name and password from `[console.users]`.",
        headers={"WWW-Authenticate": 'Basic realm="streamapp", charset="UTF-8"'},
    )


def _basic_login(request: web.Request) -> bytes | None:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        return base64.b64decode(encoded) if scheme.lower() == "basic" else None
    return None


def _same(one: bytes, other: bytes) -> bool:
    """In a time that tells neither content nor length."""
    return hmac.compare_digest(hashlib.sha256(one).digest(), hashlib.sha256(other).digest())
