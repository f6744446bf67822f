"""Makes text safe for logs, errors and dead letters: no secrets, no control characters."""

import re
from urllib.parse import quote, unquote

_URL_LOGIN = re.compile(r"://[^/\s]{1,1000}@")
_URL_PASSWORD = re.compile(r"://(?:[^:/\s]*:)?([^/\s]+)@")
_QUERY_PASSWORD = re.compile(r"[?&]\w*password=([^&]+)")
_QUERY_SECRET = re.compile(r"([?&][\w-]{0,40}(?:password|token|secret|key)=)[^&\s'\"]+", re.I)
_SECRET_NAME = re.compile(r"(?:pass(?:word|phrase|wd)?|token|secret|key|auth\w*)$", re.I)
_URL = re.compile(r"(?:postgres(?:ql)?|mariadb|mysql|nats|tls|amqps?|https?)://", re.I)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

# Masking "guest" or "postgres" wherever it stands would garble messages, and give it away.
_SHORTEST = 10
_secrets: list[str] = []
"""Longest first, since one may be part of another."""


def remember(secret: str) -> None:
    """Mask this value from now on. Of a URL, only the password is a secret."""
    found = [secret]
    if _URL.match(secret):
        found = _URL_PASSWORD.findall(secret)
        found += _QUERY_PASSWORD.findall(secret)
        found += map(unquote, list(found))
    forms = {form for secret in found if len(secret) >= _SHORTEST for form in _spellings(secret)}
    _secrets[:] = sorted({*_secrets, *forms}, key=len, reverse=True)


def remembered() -> list[str]:
    """For a child process to `remember`."""
    return list(_secrets)


def remember_options(options: object, name: str = "") -> None:
    """Mask what looks secret in a free-form table: by its key's name, or as a URL's password."""
    if isinstance(options, dict):
        for key, value in options.items():
            remember_options(value, str(key))
    elif isinstance(options, str) and (_SECRET_NAME.search(name) or _URL.match(options)):
        remember(options.strip())


def _spellings(secret: str) -> tuple[str, ...]:
    return secret, quote(secret, safe="", errors="replace"), repr(secret)[1:-1]


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    text = _URL_LOGIN.sub("://***@", text)
    return _QUERY_SECRET.sub(r"\1***", text) if "=" in text else text


def explain(error: BaseException) -> str:
    """An error as one line without secrets."""
    try:
        text = " ".join(redact(str(error)[:10_000]).split())
    except Exception:
        text = ""
    return text.encode(errors="backslashreplace").decode() or type(error).__name__


def printable(text: str) -> str:
    """Control characters as escapes, so that a message's text cannot forge a line or a colour."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_json(text: str) -> str:
    """The same JSON value, with the control characters that JSON lets pass escaped too."""
    return _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
