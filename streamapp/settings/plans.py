"""Finds each configured pipeline's code, and joins it with its settings."""

import difflib
import importlib
import inspect
import os
import re
import sys
import traceback
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar, get_args

from streamapp import routing, shipped
from streamapp.dependency import Dependency
from streamapp.errors import SetupError
from streamapp.inbox import Inbox
from streamapp.pipeline import Ordering, Pipeline, Steps
from streamapp.records import Topics
from streamapp.redaction import explain
from streamapp.settings.backoff import Schedule
from streamapp.settings.load import validate
from streamapp.settings.model import Settings
from streamapp.settings.pipeline import FeedSettings, IsolationSettings, PipelineSettings
from streamapp.settings.sources import SOURCES
from streamapp.settings.types import Section

_Section = TypeVar("_Section", bound=Section)

_READERS = (
    "identity",
    "decode",
    "accept",
    "order_key",
    "fingerprint",
    "split",
    "read_file",
    "lane",
    "route",
)


@dataclass(frozen=True)
class Plan:
    """A pipeline as this installation runs it."""

    pipeline: Pipeline
    options: PipelineSettings
    settings: Settings
    inbox: Inbox | None = None

    @property
    def name(self) -> str:
        return self.pipeline.name

    @property
    def steps(self) -> Steps:
        return self.pipeline._steps

    @cached_property
    def isolation(self) -> IsolationSettings:
        return self._ours(IsolationSettings)

    @cached_property
    def feed(self) -> FeedSettings:
        return self._ours(FeedSettings)

    def _ours(self, section: type[_Section]) -> _Section:
        """Where a team's own ``Settings`` declares one of these keys, the key is theirs."""
        ours = section.model_fields.keys() - self.options._team_keys()
        return section.model_construct(**{key: getattr(self.options, key) for key in ours})

    def has(self, key: str) -> bool:
        """Whether one of streamapp's own keys is set in its section."""
        return bool(getattr(self.feed if key in FeedSettings.model_fields else self.options, key))

    @property
    def ordering(self) -> Ordering:
        return self.isolation.ordering or self.pipeline.ordering

    @property
    def parks(self) -> bool:
        """Whether it needs the parked topic."""
        return self.ordering != "loose" or self.pipeline.lane is not None

    @property
    def concurrency(self) -> int:
        """A call in a transaction needs a connection, and must not spend its timeout waiting."""
        database: Any = self.pipeline.transaction
        return min(
            self.options.concurrency, database._pool_size if database else self.options.concurrency
        )

    @property
    def topics(self) -> Topics:
        return Topics(self.settings.kafka.prefix, self.name)

    @property
    def source(self) -> str:
        implied = (name for name, kind in SOURCES.items() if kind.implied and self.has(kind.key))
        return self.options.source or next(implied, "kafka")

    @cached_property
    def schedule(self) -> Schedule:
        nats = self.settings.nats if self.source == "nats" else None
        schedule = Schedule.of(self.options.retry, nats.consumer_rules if nats else None)
        # A record that waits longer is written anew, well before Kafka would delete it.
        return replace(schedule, longest_stay=self.options.retention / 4)


def load_plans(settings: Settings) -> list[Plan]:
    if not settings.pipelines:
        example = next(iter(shipped.PIPELINES))
        raise SetupError(f"no pipeline is configured: add a section such as [pipelines.{example}]")
    return [load_plan(settings, name) for name in settings.pipelines]


def load_plan(settings: Settings, name: str) -> Plan:
    """A plan whose dependencies are ready to be used."""
    plan = read_plan(settings, name)
    for need in plan.pipeline.needs:
        need.configure(settings, name)
    return plan


def read_plan(settings: Settings, name: str) -> Plan:
    """The module holds a `Pipeline` of that name, or a function ``build(settings)`` for one."""
    if name not in settings.pipelines:
        known = ", ".join(settings.pipelines) or "none"
        raise SetupError(f"no pipeline {name!r} is configured; the settings have: {known}")
    require_name(name)
    section = settings.pipelines[name]
    module = _import(name, section.get("module"))
    model = getattr(module, "Settings", None)
    if not (isinstance(model, type) and issubclass(model, PipelineSettings)):
        model = PipelineSettings
    options = validate(model, section, within=("pipelines", name))
    plan = make_plan(_find(module, name, options), options, settings)
    _verify_source(plan)
    return plan


def require_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", name):
        raise SetupError(f"rename [pipelines.{name}]: use lower-case letters, digits, _ and -")


def make_plan(pipeline: Pipeline, options: PipelineSettings, settings: Settings) -> Plan:
    verify(Plan(pipeline, options, settings))
    database: Any = pipeline.transaction
    inbox = (
        database._inbox(settings.kafka.prefix, pipeline.name, options.timeout) if database else None
    )
    return Plan(routing.resolve(pipeline), options, settings, inbox)


def _import(name: str, module: Any) -> ModuleType:
    if module is None and name not in shipped.PIPELINES:
        close = difflib.get_close_matches(name, shipped.PIPELINES, n=1)
        hint = f", or did you mean [pipelines.{close[0]}]?" if close else ""
        raise SetupError(f'[pipelines.{name}] needs a key such as module = "shop.{name}"{hint}')
    # A console script leaves the working directory off the path, unlike `python -m`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module = str(module or shipped.PIPELINES[name])
    try:
        return importlib.import_module(module)
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(
            f"pipelines.{name}.module: cannot import {module}: {_locate(error)}. It must be "
            "installed, on PYTHONPATH or in the working directory, and load without an error"
        ) from None


def _locate(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<") else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {explain(error)}{place}"


def _find(module: ModuleType, name: str, options: PipelineSettings) -> Pipeline:
    candidates = [value for value in vars(module).values() if isinstance(value, Pipeline)]
    if not candidates and callable(build := getattr(module, "build", None)):
        try:
            candidates = [build(options)]
        except SetupError:
            raise
        except Exception as error:
            raise SetupError(f"{module.__name__}.build failed: {_locate(error)}") from None
    for candidate in candidates:
        if isinstance(candidate, Pipeline) and candidate.name == name:
            return candidate
    raise SetupError(
        f"{module.__name__} has no Pipeline({name!r}) for [pipelines.{name}]: define one at its "
        "top level or return one from build(settings), with the same name as the section"
    )


def verify(plan: Plan) -> None:
    """Refuse the mistakes that would otherwise turn every message into a dead letter."""
    pipeline, name = plan.pipeline, plan.name
    if not (plan.steps.handler or plan.steps.batch_handler or plan.steps.routes):
        raise SetupError(f"pipeline {name} has no handler: decorate one with @{name}.handler")
    for reader in _READERS:
        function = getattr(pipeline, reader)
        if inspect.iscoroutinefunction(function) or not (function is None or callable(function)):
            raise SetupError(f"pipeline {name}: {reader} must be a plain function, not async")
    if pipeline.ordering not in get_args(Ordering):
        raise SetupError(
            f'pipeline {name}: ordering must be "loose", "retries" or "strict", '
            f"not {pipeline.ordering!r}"
        )
    if plan.ordering != "loose" and not (pipeline.order_key or plan.source == "topic"):
        raise SetupError(
            f'pipeline {name} has ordering = "{plan.ordering}" and no key to order by: '
            "give its Pipeline an order_key"
        )
    if not isinstance(pipeline.needs, list | tuple) or not all(
        isinstance(need, Dependency) and hasattr(need, "name") for need in pipeline.needs
    ):
        raise SetupError(
            f"pipeline {name}: needs must be a list of Http, Postgres, Nats or other "
            "Dependency objects, each with a name"
        )
    _verify_transaction(pipeline)


def _verify_transaction(pipeline: Pipeline) -> None:
    database, problem = pipeline.transaction, ""
    if database is not None and not hasattr(database, "_inbox"):
        problem = "transaction must be a Postgres"
    elif database and database not in pipeline.needs:
        problem = f"its transaction is on {database.name}, so list that database in `needs` too"
    elif pipeline.replayable and not database:
        problem = "replayable=True needs a transaction, whose inbox shows what is missing"
    elif pipeline.replayable and pipeline._steps.restore:
        problem = "replayable=True makes the handler the restore step: remove one or the other"
    if problem:
        raise SetupError(f"pipeline {pipeline.name}: {problem}")


def _verify_source(plan: Plan) -> None:
    kind = SOURCES[plan.source]
    if kind.key and not plan.has(kind.key):
        taken = getattr(plan.options, kind.key)
        raise SetupError(
            f"pipelines.{plan.name}.{kind.key} is required with source = {plan.source!r}"
            + (", and its module's Settings has that name: rename it there" if taken else "")
        )
    if kind.server and getattr(plan.settings, kind.server) is None:
        raise SetupError(f"pipeline {plan.name} is fed by {plan.source}: set {kind.server}.url")
