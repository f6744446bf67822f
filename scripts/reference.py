"""Writes docs/reference/settings.md and docs/reference/commands.md from the code.

A test keeps them current. Run it with the project's Python: .venv/bin/python scripts/reference.py
"""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from agents.alarms.settings import Settings as AlarmSettings
from agents.telegrams.settings import Settings as TelegramSettings
from streamapp.cli import main
from streamapp.settings.model import KafkaSettings, Settings
from streamapp.settings.pipeline import PipelineSettings

DOCS = Path(__file__).parents[1] / "docs/reference"
MARK = "<!-- scripts/reference.py writes everything below this line. -->\n"
TLS = KafkaSettings.model_fields["tls"].annotation


def settings_reference() -> Iterator[str]:
    for name, field in Settings.model_fields.items():
        if section := _section(field):
            yield from _table(f"`[{name}]`", section)
    yield from _table("`[pipelines.NAME]`, for every pipeline", PipelineSettings)
    yield from _table("`[pipelines.telegrams]`", TelegramSettings, PipelineSettings)
    yield from _table("`[pipelines.alarms]`", AlarmSettings, PipelineSettings)


def _table(title, model, base=BaseModel) -> Iterator[str]:
    yield f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    inherited = set(_rows(base))
    yield from (row for row in _rows(model) if row not in inherited)


def _rows(model, prefix="") -> Iterator[str]:
    for name, field in getattr(model, "__pydantic_fields__", {}).items():
        if model is not KafkaSettings and _section(field) is TLS:
            yield "| `tls.*` |  | As in [`[kafka]`](#kafka). |"
            continue
        if section := _section(field):
            yield from _rows(section, f"{prefix}{name}.")
            continue
        assert field.description, f"{model.__name__}.{name} needs a docstring"
        meaning = " ".join(field.description.split())
        kinds = (field.annotation, *get_args(field.annotation))
        if choices := next((get_args(it) for it in kinds if get_origin(it) is Literal), ()):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        secret = " (secret)" if SecretStr in kinds else ""
        yield f"| `{prefix}{name}`{secret} | {_default(field)} | {meaning} |"


def _section(field: FieldInfo):
    kinds = (field.annotation, *get_args(field.annotation))
    if get_origin(field.annotation) in (dict, list):
        return None
    return next((it for it in kinds if isinstance(it, type) and issubclass(it, BaseModel)), None)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", {}, [], ()):
        return ""
    is_duration = (
        "_seconds" in repr(field) or "Duration" in repr(field) or isinstance(field.default, list)
    )
    shown = json.dumps(_durations(field.default) if is_duration else field.default, default=str)
    return "see the pipeline's page" if "{{" in shown else f"`{shown}`"


def _durations(value):
    if isinstance(value, list):
        return [_durations(it) for it in value]
    if not isinstance(value, float):
        return value
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((it for it in units if value and not value % it[1]), ("s", 1))
    return f"{value / size:g}{unit}"


def commands_reference() -> Iterator[str]:
    """One line for each command. Its options are left to --help."""
    yield "\n| Command | What it does |\n|---|---|"
    for context in _commands(main, click.Context(main, info_name="streamapp")):
        summary = " ".join(inspect.cleandoc(context.command.help).split("\n\n")[0].split())
        yield f"| `{context.command_path.removeprefix('streamapp ')}` | {summary} |"


def _commands(group, parent) -> Iterator[click.Context]:
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        if isinstance(command, click.Group):
            yield from _commands(command, context)
        elif not command.hidden:
            yield context


def pages() -> dict[Path, str]:
    references = {"settings.md": settings_reference(), "commands.md": commands_reference()}
    return {
        DOCS / name: (DOCS / name).read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
        for name, lines in references.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
