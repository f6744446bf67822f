"""The kinds of value that settings are made of."""

import json
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from streamapp import redaction
from streamapp.errors import SetupError
from streamapp.text import read_text

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"(\d+(?:\.\d+)?) *(ns|us|µs|ms|s|m|h|d) *")
_BYTES = re.compile(r"(\d+) *(?:([kmgt])i?)?b?")


def _seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError('expected a duration such as "30s"')
    if not isinstance(value, str) or re.fullmatch(r"\d+(\.\d+)?", text := value.strip().lower()):
        return value
    if not text or _TERM.sub("", text):
        raise ValueError('expected a duration such as "500ms", "30s", "2m", "1h30m" or "14d"')
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _TERM.findall(text))


def _bytes(value: object) -> object:
    if isinstance(value, str) and (size := _BYTES.fullmatch(value.strip().lower())):
        return int(size[1]) * 1024 ** (" kmgt".index(size[2] or " "))
    return value


def _list(value: object) -> object:
    """A variable gives a list as JSON or with commas, and people write one item bare."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


Duration: TypeAlias = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=100 * 365 * 86400)]
"""Seconds, written as a number or as text such as "2m"."""
LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Size: TypeAlias = Annotated[int, BeforeValidator(_bytes)]
Words: TypeAlias = Annotated[list[str], BeforeValidator(_list)]
Durations: TypeAlias = Annotated[list[Duration], BeforeValidator(_list)]


class Section(BaseModel):
    """A table of settings. It refuses unknown keys, and a secret ``x`` can come from ``x_file``."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def _secret_keys(cls) -> list[str]:
        return [
            name
            for name, field in cls.model_fields.items()
            if SecretStr in (field.annotation, *get_args(field.annotation))
        ]

    @model_validator(mode="before")
    @classmethod
    def _read_secrets(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for key in cls._secret_keys():
            if (path := values.pop(f"{key}_file", None)) is not None:
                try:
                    values[key] = read_text(Path(str(path)))
                except (OSError, UnicodeError) as error:
                    reason = getattr(error, "strerror", "it is not UTF-8 text")
                    raise ValueError(f"{key}_file: cannot read {path}: {reason}") from None
            if isinstance(values.get(key), str):
                values[key] = values[key].strip()
                redaction.remember(values[key])
        for key, field in cls.model_fields.items():
            if not field.repr and key != "pipelines":  # options for code that is not ours
                redaction.remember_options(values.get(key))
        return values


class Tls(Section):
    enabled: bool = False
    """Use TLS. Naming any of the files below implies it."""
    ca_file: Path | None = None
    """The authorities to trust, in place of the system's."""
    cert_file: Path | None = None
    """A client certificate."""
    key_file: Path | None = None
    """Its key, if that is not in the same file."""

    def context(self, purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH) -> ssl.SSLContext | None:
        named = self.ca_file, self.cert_file, self.key_file
        ca, cert, key = (file and file.expanduser() for file in named)
        files = [file for file in (ca, cert, key) if file]
        if not (self.enabled or files):
            return None
        if key and not cert:
            raise SetupError(f"the TLS key {key} is of no use alone: set cert_file beside key_file")
        try:
            context = ssl.create_default_context(purpose, cafile=ca)
            if cert:
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            raise SetupError(
                f"cannot load the TLS files {', '.join(map(str, files))}: {error.strerror}. "
                "Each must be a readable PEM file, and a key must have no passphrase"
            ) from None
        return context
