"""Makes each ``faust`` command work on this app, or say what to use in its place."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from faust.cli import base
from faust.cli import faust as builtin

from streamapp.records import Topics

_REPLACED = {
    "send": "Faust's producer is not used here: publish with `streamapp send`",
    "reset": "stop the worker and delete its worker.data_dir, which the changelog then refills",
    "clean-versions": "there are no versions to clean: all local state is in worker.data_dir",
    "livecheck": "LiveCheck needs Faust's own consumer: use `streamapp check`, or /readyz",
}


def install() -> None:
    builtin.worker.on_worker_created = _before_worker  # type: ignore[method-assign]
    for name, advice in _REPLACED.items():
        _replace(name, advice)


def _before_worker(self: Any, worker: object) -> None:
    """In place of the banner, a table on standard error that would break a log of JSON lines."""
    if self.ctx.find_root().get_parameter_source("datadir") is ParameterSource.COMMANDLINE:
        self.app.data_root = Path(self.datadir)


def _replace(name: str, advice: str) -> None:
    @base.cli.command(
        name,
        help=f"Not here: {advice}.",
        add_help_option=False,
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )
    def refuse() -> None:
        raise click.ClickException(advice)


# A subclass takes the place of Faust's command of the same name.


class agents(builtin.agents):
    """List agents."""

    def _maybe_topic(self, agent: Any) -> str | None:
        """Faust's own fails on an agent with several topics."""
        return " ".join(getattr(agent.channel, "topics", ())) or None


class tables(builtin.tables):
    """List tables."""

    async def run(self) -> None:
        settings = self.app.settings  # type: ignore[attr-defined]
        rows = [
            (Topics(settings.kafka.prefix, name).changelog, f"The markers of the pipeline {name}")
            for name in settings.pipelines
        ]
        self.say(self.tabulate(rows, headers=["name", "help"], title=self.title))
