"""Prints the Python names, commands and settings of whichever streamapp it imports, as JSON.

`offers` are facts that a user may rely on, one a line. `demands` are what a user must supply, each
with the offer that it belongs to. Every release runs this script.
"""

import contextlib
import inspect
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel, SecretStr

import streamapp
from agents.alarms.settings import Settings as AlarmSettings
from agents.telegrams.settings import Settings as TelegramSettings
from streamapp.cli import main
from streamapp.settings.model import Settings
from streamapp.testing import Harness

MODULES = ("streamapp", "streamapp.testing", "streamapp.stack", "agents.alarms")
PACKAGES = ("streamapp", "agents", "tables")

offers = set()
demands = set()


def describe_python():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, MODULES)
        for name in module.__all__
    }
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    offers.update(public)
    for name, value in public.items():
        if inspect.isfunction(value):
            describe_call(name, value)
    for name, kind in classes.items():
        offers.update(f"{name} is a {it}" for it in classes if classes[it] in kind.__mro__[1:])
        if issubclass(kind, BaseModel):
            describe_settings(name, kind)
        else:
            describe_class(name, kind)
    describe_attributes("streamapp.DependencyDown", streamapp.DependencyDown("name", "reason"))
    describe_attributes("streamapp.testing.Harness", Harness(idle_pipeline()))


def describe_class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.split(".")[0] in PACKAGES]
    with contextlib.suppress(ValueError):  # an exception with no constructor has no signature
        describe_call(name, kind)
    for member in {it for base in ours for it in vars(base)}:
        if not member.startswith("_") or member in ("__enter__", "__exit__"):
            offers.add(f"{name}.{member}")
            if inspect.isfunction(value := getattr(kind, member)):
                describe_call(f"{name}.{member}", value)
    demands.update((name, f"a method {it}") for it in getattr(kind, "__abstractmethods__", ()))


def describe_call(name, function):
    offers.add(f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}")
    for position, it in enumerate(inspect.signature(function).parameters.values()):
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            offers.add(f"{name} takes {it.kind.description} arguments")
        elif not it.name.startswith("_"):
            if it.kind != it.KEYWORD_ONLY:
                offers.add(f"{name} takes {it.name} at position {position}")
            if it.kind != it.POSITIONAL_ONLY:
                offers.add(f"{name} takes {it.name} by keyword")
            if it.default is it.empty:
                demands.add((name, it.name))
            else:
                offers.add(f"{name} has the default {it.name}={it.default!r}")


def describe_attributes(name, instance):
    """Those that a constructor sets, which the class does not show."""
    offers.update(f"{name}.{it}" for it in dir(instance) if not it.startswith("_"))


def idle_pipeline():
    pipeline = streamapp.Pipeline("idle")

    @pipeline.handler
    async def do_nothing(message):
        pass

    return pipeline


def describe_command(name, command):
    offers.add(name)
    context = click.Context(command, **command.context_settings)
    arguments = [it for it in command.params if isinstance(it, click.Argument)]
    for parameter in command.get_params(context):
        if parameter in arguments:
            spellings = [f"argument {arguments.index(parameter) + 1}"]
        else:
            spellings = parameter.opts + parameter.secondary_opts
        for spelling in spellings:
            describe_parameter(f"{name} {spelling}", parameter.to_info_dict())
        if parameter.required:
            demands.add((name, max(spellings, key=len)))
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            describe_command(f"{name} {child}", command.get_command(context, child))


def describe_parameter(name, info):
    offers.add(f"{name} takes {'no' if info.get('is_flag') else 'a'} value")
    offers.update(f"{name} may be {it}" for it in info["type"].get("choices", ()))
    if info["multiple"] or info["nargs"] == -1:
        offers.add(f"{name} may be repeated")
    if info["default"] and not callable(info["default"]):
        offers.add(f"{name} has the default {info['default']}")


def describe_settings(name, model, defaults=None):
    """`defaults` is the section's own default, which may differ from its fields'."""
    offers.add(name)
    for key, field in model.model_fields.items():
        path, kinds = f"{name}.{field.alias or key}", list(kinds_in(field.annotation))
        default = getattr(defaults, key, field.get_default(call_default_factory=True))
        offers.add(path)
        if field.is_required():
            demands.add((name, key))
        if sections := [it for it in kinds if inspect.isclass(it) and issubclass(it, BaseModel)]:
            describe_settings(path, sections[0], default if type(default) in sections else None)
        elif not field.is_required():
            offers.add(f"{path} has the default {json.dumps(default, default=str)}")
        if SecretStr in kinds:
            offers.add(f"{path}_file")
        for choices in (get_args(it) for it in kinds if get_origin(it) is Literal):
            offers.update(f"{path} may be {it}" for it in choices)


def kinds_in(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from kinds_in(argument)


def code_directories():
    """Where the project's modules came from."""
    ours = [module for name, module in sys.modules.items() if name.split(".")[0] in PACKAGES]
    return {str(Path(it.__file__).parents[it.__package__.count(".") + 1]) for it in ours}


if __name__ == "__main__":
    describe_python()
    describe_command("$ streamapp", main)
    describe_settings("settings", Settings)
    describe_settings("settings.pipelines.telegrams", TelegramSettings)
    describe_settings("settings.pipelines.alarms", AlarmSettings)
    found = {"offers": offers, "demands": demands, "code": code_directories()}
    print(json.dumps(found, default=sorted))
