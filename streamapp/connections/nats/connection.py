"""Logs in to NATS when a link is needed, and again whenever the last one has been lost."""

import asyncio
import random
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nats.aio.client import RawCredentials

from streamapp.connections.nats.link import Link, down
from streamapp.errors import DependencyDown, SetupError
from streamapp.settings.model import NatsAuth, NatsSettings
from streamapp.text import read_text


class Connection:
    """Hands out a live `Link`, and makes a new one when it is lost."""

    def __init__(self, settings: NatsSettings, name: str) -> None:
        urls = filter(None, map(str.strip, settings.url.get_secret_value().split(",")))
        self._servers = [_server(url, settings.auth) for url in urls]
        self._options = {
            "name": name,
            "tls": settings.tls.context(),
            "user_credentials": _credentials(settings.auth.credentials_file),
        }
        self._link: Link | None = None
        self._dialling: asyncio.Task[Link | DependencyDown] | None = None

    @property
    def max_payload(self) -> int | None:
        """As of the last login, if there was one."""
        return self._link.max_payload if self._link else None

    async def link(self) -> Link:
        """An open link, or `DependencyDown`."""
        if self._link and not self._link.lost.done():
            return self._link
        # One attempt serves all callers, and outlives those that give up, so that a short
        # deadline cannot keep it from reaching the last server of the list.
        if self._dialling is None or self._dialling.done():
            self._dialling = asyncio.create_task(self._dial())
        await asyncio.wait([dialling := self._dialling])
        result = down("the connection was closed") if dialling.cancelled() else dialling.result()
        if isinstance(result, DependencyDown):
            raise result
        return result

    async def close(self) -> None:
        if self._dialling and self._dialling.cancel():
            await asyncio.wait([self._dialling])
        link, self._link, self._dialling = self._link, None, None
        if link:
            await link.close()

    async def _dial(self) -> Link | DependencyDown:
        reasons = []
        for url, login in random.sample(self._servers, len(self._servers)):
            link = Link()
            try:
                await link.open(url, **login, **self._options)
            except DependencyDown as failure:
                reasons.append(f"cannot connect to {url}: {failure.reason}")
            else:
                self._link = link
                return link
        return down("; ".join(reasons))


def _server(url: str, auth: NatsAuth) -> tuple[str, dict[str, Any]]:
    """The address without its secrets, and the login. nats-py would not undo percent-encoding."""
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        valid = parts.hostname and parts.port != 0 and parts.scheme in ("nats", "tls")
        # Or part of a secret with / ? # or a comma in it would be taken for a host, and shown.
        valid = valid and url.count("@") == (parts.netloc.count("@") if "://" in url else 0)
    except ValueError:
        valid = False
    if not valid:
        raise SetupError(
            "nats.url must be like nats://host:4222, with commas between servers. "
            "Percent-encode a password within it, or set nats.auth.password"
        )
    user = auth.user or unquote(parts.username or "")
    password = auth.password.get_secret_value() if auth.password else unquote(parts.password or "")
    token = auth.token.get_secret_value() if auth.token else None
    login = {"user": user, "password": password} if password else {"token": token or user or None}
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", login


def _credentials(path: Path | None) -> RawCredentials | None:
    """Checked here because nats-py searches a file without these markers for ever."""
    if path is None:
        return None
    try:
        text = read_text(path, errors="replace")
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    else:
        if "BEGIN NATS USER JWT" in text and "BEGIN USER NKEY SEED" in text:
            return RawCredentials("".join(f"{line.strip()}\n" for line in text.splitlines()))
        problem = f"{path} is not a .creds file with a user's JWT and seed"
    raise SetupError(f"nats.auth.credentials_file: {problem}")
