"""The ``streamapp`` command. Each subcommand is imported only when it is run."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from streamapp import shipped
from streamapp.cli.options import config_option
from streamapp.errors import StreamappError
from streamapp.redaction import explain, printable

COMMANDS = {
    "demo": ("streamapp.cli.local", "Watch both pipelines survive faults, on real servers."),
    "stack": ("streamapp.cli.local", "Run Kafka, PostgreSQL, NATS and RabbitMQ locally."),
    "new": ("streamapp.cli.new", "Write a small project with a pipeline of your own."),
    "init": ("streamapp.cli.init", "Write a commented settings file."),
    "provision": ("streamapp.cli.provision", "Create the topics, streams, queues and schema."),
    "check": ("streamapp.cli.provision", "Verify servers and resources, and change nothing."),
    "worker": ("streamapp.cli.worker", "Run a worker: faust -A streamapp.app worker."),
    "send": ("streamapp.cli.send", "Publish a file's messages to a pipeline's source."),
    **shipped.COMMANDS,
    "status": ("streamapp.cli.status", "Show lag, what waits, and dead letters."),
    "waiting": ("streamapp.cli.waiting", "List, try now or give up retries and parked messages."),
    "dlq": ("streamapp.cli.dlq", "Inspect, redrive and discard dead letters."),
    "trace": ("streamapp.cli.trace", "Tell what has become of one message."),
    "pause": ("streamapp.cli.pause", "Stop a pipeline, or one lane, on all workers."),
    "resume": ("streamapp.cli.pause", "Let a paused pipeline or lane go on."),
    "replay": ("streamapp.cli.replay", "Put back what a restored database lacks."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(COMMANDS[cmd_name][0]), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamappError as error:
            raise click.ClickException(printable(explain(error))) from None
        except BrokenPipeError:  # the reader, such as `head`, has what it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise click.exceptions.Exit(0) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamapp", prog_name="streamapp")
@config_option
def main() -> None:
    """Retries, deduplication, order and dead letters for message consumers, on Faust and Kafka."""
