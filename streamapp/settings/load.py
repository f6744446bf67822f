"""Reads settings from a file, the environment and flags, each overriding the one before."""

import difflib
import logging
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from streamapp import shipped
from streamapp.errors import SetupError
from streamapp.settings.model import Settings
from streamapp.text import read_text

CONFIG_VARIABLE = "STREAMAPP_CONFIG"
DEFAULT_FILE = Path("streamapp.toml")
MAX_FILE_SIZE = 1_000_000
_STACK_ADDRESSES = {
    "kafka": "brokers",
    "postgres": "url",
    "nats": "url",
    "rabbitmq": "url",
    "monitoring": "addr",
}

log = logging.getLogger(__name__)

_Model = TypeVar("_Model", bound=BaseModel)


def load(
    path: Path | None = None,
    flags: Mapping[str, object] = {},
    environ: Mapping[str, str] = os.environ,
    warn: Callable[[str], object] = log.warning,
) -> Settings:
    """``flags`` has dotted keys, such as ``log.level``."""
    foreign = import_module(shipped.FOREIGN_SETTINGS)
    variables = dict(_variables(environ))
    named = environ.get(CONFIG_VARIABLE) or environ.get(foreign.CONFIG_VARIABLE)
    if path is None and named:
        path = Path(named)
    if path is None and (
        DEFAULT_FILE.exists() or not (variables or foreign.variables(environ, {}))
    ):
        path = DEFAULT_FILE
    values = _read(path) if path else {}
    inherited = foreign.variables(environ, values)
    for key, value in (*inherited.items(), *variables.items(), *flags.items()):
        assign(values, key, value)
    if warning := foreign.translate(values, overrides=[*inherited, *variables, *flags]):
        warn(warning)
    if isinstance(folder := values.get("stack"), str):
        values["stack"] = (path.parent if path else Path()) / os.path.expanduser(folder)
        _use_stack(values["stack"], values)
    return validate(Settings, values)


def _use_stack(folder: Path, values: dict[str, Any]) -> None:
    if not (file := folder / DEFAULT_FILE).exists():
        raise SetupError(f"no local stack is in {folder}: run `streamapp stack up`")
    theirs = _read(file)
    for section, key in _STACK_ADDRESSES.items():
        ours = values.setdefault(section, {})
        if isinstance(ours, dict) and f"{key}_file" not in ours and key in theirs.get(section, {}):
            ours.setdefault(key, theirs[section][key])


def _variables(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    # Without a double underscore it names no setting: Kubernetes sets STREAMAPP_PORT, for one.
    for name, value in environ.items():
        if name.startswith("STREAMAPP_") and "__" in name and value:
            yield name.removeprefix("STREAMAPP_").lower().replace("__", "."), value


def _read(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, MAX_FILE_SIZE + 1)
    except OSError as error:
        raise SetupError(
            f"cannot read the settings file {path}: {error.strerror}. "
            f"Name one with --config or {CONFIG_VARIABLE}, or write one with `streamapp init`"
        ) from None
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > MAX_FILE_SIZE:
        raise SetupError(f"{path} is over 1 MB, too large for a settings file: check the path")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = 'Text values need straight quotes, as in key = "30s"'
        if "\N{NO-BREAK SPACE}" in text:
            hint = "It has no-break spaces, as pasted text can: replace them with plain ones"
        raise SetupError(f"{path} is not valid TOML: {error}. {hint}") from None


def assign(values: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key in nested tables."""
    *tables, leaf = key.split(".")
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise SetupError(f"cannot set {key}: {table} is a value, not a section")
    # A secret and its file are one setting, so the later source wins in either form.
    values.pop(f"{leaf}_file", None)
    values[leaf] = value


def validate(model: type[_Model], values: object, within: Sequence[str] = ()) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        problems = [_describe(model, error, within) for error in invalid.errors()]
        raise SetupError("wrong settings: " + "; ".join(problems)) from None


def _describe(model: type[BaseModel], error: Mapping[str, Any], within: Sequence[str]) -> str:
    place = [str(part) for part in error["loc"]]
    key = ".".join([*within, *place])
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} must be a section, written [{key}]"
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    known = [name.split(".") for name in keys(model)]
    siblings = [name[-1] for name in known if name[:-1] == place[:-1]]
    for close in difflib.get_close_matches(place[-1].lower(), siblings, n=1):
        return f"{key} is unknown: did you mean {'.'.join([*within, *place[:-1], close])}?"
    if elsewhere := [".".join([*within, *name]) for name in known if name[-1] == place[-1]]:
        return f"{key} is unknown: did you mean {' or '.join(elsewhere)}?"
    return f"{key} is unknown: the keys there are {', '.join(siblings)}"


def keys(model: type[BaseModel]) -> Iterator[str]:
    """Every dotted key of a model, sections included."""
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{key}" for key in keys(kind))
