"""Reads a URL as libpq does. Each parameter is honoured, or refused by name.

asyncpg would send those that it does not know to the server, as if they were its settings.
"""

import configparser
import os
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlencode

from streamapp.errors import SetupError

CONNECT_SECONDS = 5.0

_URL = re.compile(r"(?i:postgres(?:ql)?)://(?:([^@/?#]*)@)?([^@/?#]*)(?:/([^@?#]*))?(?:\?([^#]*))?")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::([0-9]*))?")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_TLS_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_VERIFY = "remove it, and authenticate the server with sslmode=verify-full"

# What the driver implements, with the values that are possible where there is a list.
_DRIVER: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("user", "password", "passfile", "dbname", "sslpassword", *_FILES), ()),
    "krbsrvname": (),
    "gsslib": ("gssapi", "sspi"),
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": _TLS_VERSIONS,
    "ssl_max_protocol_version": _TLS_VERSIONS,
}
# What it lacks, with the values that ask for no more than it does anyway.
_LACKING: dict[str, tuple[str, ...]] = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslcompression": ("0", "1"),  # no current server offers it
    "sslsni": ("1",),
    "replication": ("0", "false", "off", "no"),
    "min_protocol_version": ("3.0",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile", "hostaddr"), ()),
    **dict.fromkeys(("scram_client_key", "scram_server_key", "oauth_issuer", "oauth_scope"), ()),
    **dict.fromkeys(("oauth_client_id", "oauth_client_secret", "oauth_ca_file"), ()),
}
# libpq's variables, for the parameters that the driver does not look for there itself.
_VARIABLES = {
    key: f"PG{key.replace('_', '').upper()}"
    for key in (
        *("channel_binding", "gssencmode", "gssdelegation", "require_auth", "requirepeer"),
        *("sslcertmode", "sslcrldir", "sslsni", "min_protocol_version"),
        *("hostaddr", "load_balance_hosts", "target_session_attrs", "options"),
    )
} | {"connect_timeout": "PGCONNECT_TIMEOUT", "application_name": "PGAPPNAME"}
_REMEDIES = {
    **dict.fromkeys(("channel_binding", "gssencmode", "require_auth"), _VERIFY),
    "sslcrldir": "put the lists in one file, and name it as sslcrl",
    "hostaddr": "give either host or hostaddr",
}
_TARGETS = ("any", "read-write", "read-only", "primary", "standby", "prefer-standby")
_SOCKET = {
    "keepalives": (socket.SOL_SOCKET, "SO_KEEPALIVE"),
    "keepalives_idle": (socket.IPPROTO_TCP, "TCP_KEEPIDLE"),
    "keepalives_interval": (socket.IPPROTO_TCP, "TCP_KEEPINTVL"),
    "keepalives_count": (socket.IPPROTO_TCP, "TCP_KEEPCNT"),
    "tcp_user_timeout": (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT"),
}


class Host(NamedTuple):
    """A part that is None is left to the driver's variables and defaults."""

    name: str | None
    port: int | None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in (self.name or "") else self.name or "the server"
        return f"{name}:{self.port}" if self.port else name


@dataclass(frozen=True, repr=False)
class Url:
    hosts: list[Host]
    shuffle: bool
    targets: tuple[str, ...]
    """Values of ``target_session_attrs``, each tried on every host before the next."""
    connect_timeout: float
    """For each host."""
    dsn: str
    """The login and the TLS parameters, for the driver."""
    files: dict[str, str]
    server_settings: dict[str, str]
    socket_options: list[tuple[int, int, int]]


def read_url(text: str, owner: str) -> Url:
    """No error quotes a value: it may be a piece of a password that was not encoded."""
    inherited = {}
    try:
        given = _with_service(_parameters(text))
        inherited = {key: os.getenv(name) for key, name in _VARIABLES.items() if key not in given}
        return _interpret(given | {key: value for key, value in inherited.items() if value})
    except _Refused as refusal:
        key, _, rest = str(refusal).partition(" ")
        if inherited.get(key):
            raise SetupError(f"{owner} cannot be used: {_VARIABLES[key]} {rest}") from None
        raise SetupError(f"the URL of {owner} cannot be used: {refusal}") from None
    except ValueError:
        raise SetupError(
            f"the URL of {owner} is malformed: write postgresql://USER:PASSWORD@HOST:PORT/"
            "DATABASE, with characters such as / # ? @ in the password percent-encoded"
        ) from None


class _Refused(Exception):
    """A parameter's name, and the remedy."""


def _parameters(text: str) -> dict[str, str]:
    if not (parts := _URL.fullmatch(text.strip())):
        raise ValueError
    login, places, database, query = parts.groups("")
    user, _, password = login.partition(":")
    found = {"user": user, "password": password, "dbname": database, **_places(places)}
    found = {key: unquote(value) for key, value in found.items()}
    for pair in filter(None, query.split("&")):
        key, value = pair.split("=", 1)
        if not re.fullmatch(r"[\w.]+", key := unquote(key)):
            raise ValueError
        value = unquote_plus(value) if _plus_is_a_space(key, value) else unquote(value)
        if key in ("ssl", "requiressl"):  # older spellings
            if value not in ("true", "1", "0"):
                raise _Refused(f"write sslmode in place of {key}")
            if value != "0" and not found.get("sslmode", "").startswith("verify"):
                found["sslmode"] = "require"
        elif key == "host" and re.fullmatch(r"[^/]*(\]|[^:,]):[0-9]+", value) and "::" not in value:
            found |= _places(value)  # asyncpg's own form, with ports
        elif value:
            found["dbname" if key == "database" else key] = value
    return {key: value for key, value in found.items() if value}


def _plus_is_a_space(key: str, value: str) -> bool:
    """Never to libpq, but always to asyncpg. So it is one only where libpq would refuse the URL."""
    if key == "options":
        return "%20" not in value and bool(re.search(r"^-c\+|\+-[-c]", value))
    return key not in {*_DRIVER, *_LACKING, "host", "service"} and "application_name" not in key


def _places(text: str) -> dict[str, str]:
    names, ports = [], []
    for place in text.split(","):
        if not (parts := _HOST.fullmatch(place)):
            raise ValueError
        names.append(parts[1] or parts[2])
        ports.append(parts[3] or "")
    return {"host": ",".join(names), "port": ",".join(ports)}


def _with_service(given: dict[str, str]) -> dict[str, str]:
    """The driver would skip a service that it cannot find, and the parameters that it lacks."""
    if not (service := given.pop("service", None) or os.getenv("PGSERVICE")):
        return given
    path = os.environ.get("PGSERVICEFILE") or Path("~/.pg_service.conf").expanduser()
    services = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        services.read(path)
        return {key: value for key, value in services[service].items() if value} | given
    except (configparser.Error, KeyError):
        raise _Refused(f"its service cannot be read from {path}: set PGSERVICEFILE") from None


def _interpret(given: dict[str, str]) -> Url:
    """Takes the client's parameters out one by one. What is left is for the server."""
    if "hostaddr" in given and "host" not in given:
        given["host"] = given.pop("hostaddr")
    for key, harmless in _LACKING.items():
        if key in given and given.pop(key) not in harmless:
            limit = f"only as {' or '.join(harmless)}" if harmless else "in no form"
            raise _Refused(f"{key} is supported {limit}: {_REMEDIES.get(key, 'remove it')}")
    if os.getenv("PGREQUIRESSL", "").startswith("1") and not os.getenv("PGSSLMODE"):
        given.setdefault("sslmode", "verify-full" if "sslrootcert" in given else "require")
    hosts = _hosts(given.pop("host", ""), given.pop("port", ""))
    shuffle = _take(given, "load_balance_hosts", ("disable", "random")) == "random"
    target = _take(given, "target_session_attrs", _TARGETS)
    targets: tuple[str, ...] = (target or "any",)
    if target == "prefer-standby":
        targets = ("standby", "any")
    elif not target and len(hosts) > 1:
        targets = ("read-write", "any")  # a standby would fail every check
    # To libpq 0 means for ever, but here every wait has a deadline.
    timeout = max(_number(given, "connect_timeout") or 0, 0) or CONNECT_SECONDS
    socket_options = _socket_options(given)
    driver = {key: value for key in _DRIVER if (value := _take(given, key, _DRIVER[key]))}
    _settle_tls(driver)
    if fallback := given.pop("fallback_application_name", None):
        given.setdefault("application_name", fallback)
    if given.get("client_encoding") == "auto":
        del given["client_encoding"]
    files = {key: driver[key] for key in _FILES if key in driver}
    dsn = f"postgresql://?{urlencode(driver)}"
    return Url(hosts, shuffle, targets, timeout, dsn, files, given, socket_options)


def _hosts(host: str, port: str) -> list[Host]:
    names, ports = host.split(","), port.split(",")
    ports *= len(names) if len(ports) == 1 else 1
    if len(ports) != len(names):
        raise _Refused("give one port, or one for each host")
    if not all(re.fullmatch("[0-9]*", port) and 0 < int(port or 1) < 2**16 for port in ports):
        raise _Refused("a port must be a number from 1 to 65535")
    return [
        Host(name.strip("[]") or None, int(port) if port else None)
        for name, port in zip(names, ports, strict=True)
    ]


def _settle_tls(driver: dict[str, str]) -> None:
    if "sslrootcert" in driver:
        # The default mode would ignore the authority, and even go without TLS.
        driver.setdefault("sslmode", "verify-full")
    if driver.get("sslrootcert") == "system":
        if driver["sslmode"] != "verify-full":
            raise _Refused("sslrootcert=system needs sslmode=verify-full")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise _Refused("this system has no file of authorities: name one as sslrootcert")
        driver["sslrootcert"] = bundle


def _socket_options(given: dict[str, str]) -> list[tuple[int, int, int]]:
    numbers = {key: _number(given, key) for key in _SOCKET}
    numbers["keepalives"] = numbers["keepalives"] != 0  # on by default, as in libpq
    return [
        (level, getattr(socket, option), number)
        for key, (level, option) in _SOCKET.items()
        if (number := numbers[key] or 0) > 0 and hasattr(socket, option)
    ]


def _take(given: dict[str, str], key: str, possible: tuple[str, ...]) -> str | None:
    value = given.pop(key, None)
    if value and possible and value not in possible:
        raise _Refused(f"{key} must be one of {', '.join(possible)}")
    return value


def _number(given: dict[str, str], key: str) -> int | None:
    value = given.pop(key, None)
    if value and not re.fullmatch(r"\s*-?[0-9]{1,9}\s*", value):
        raise _Refused(f"{key} must be a whole number")
    return int(value) if value else None
