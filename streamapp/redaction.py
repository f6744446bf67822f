"""Keeps secrets out of logs, errors and dead letters."""

import re
from urllib.parse import unquote

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]{1,1000}@")
_URL_PASSWORD = re.compile(r"://(?:[^:/\s]*:)?([^/\s]+)@")
_QUERY_SECRET = re.compile(r"([?&][\w-]{0,40}(?:password|token|secret|key)=)[^&\s'\"]+", re.I)

# Masking "guest" or "postgres" wherever it stands would garble messages, and give it away.
_SHORTEST = 10
_secrets: set[str] = set()


def remember(secret: str) -> None:
    """Mask this value from now on. Of a URL, only the password is a secret."""
    found = _URL_PASSWORD.findall(secret) if "://" in secret else [secret]
    _secrets.update(form for it in found for form in (it, unquote(it)) if len(form) >= _SHORTEST)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return _QUERY_SECRET.sub(r"\1***", _URL_LOGIN.sub("***@", text))


def explain(error: BaseException) -> str:
    """An error as one line without secrets."""
    text = " ".join(str(error)[:10_000].split())
    return redact(text.encode(errors="backslashreplace").decode()) or type(error).__name__
