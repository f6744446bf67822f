"""``streamapp stack`` and ``streamapp demo``: real servers on this machine."""

import contextlib
import shlex
import signal
import sys
from pathlib import Path

import click

from streamapp.cli.options import json_option
from streamapp.cli.shared import print_json, print_table, quiet_logs, run
from streamapp.errors import SetupError
from streamapp.provision import inspect
from streamapp.settings.load import DEFAULT_FILE, load
from streamapp.settings.model import Settings
from streamapp.settings.plans import load_plans
from streamapp.stack import SERVERS, Stack
from streamapp.stack.installation import write_settings

_directory = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".streamapp/stack",
    show_default=True,
    help="Where the servers keep their data.",
)
_server = click.argument("name", type=click.Choice(list(SERVERS)))


@click.group()
def stack() -> None:
    """Run Kafka, PostgreSQL, NATS and RabbitMQ in the background, on loopback."""


@stack.command()
@_directory
@json_option
def up(directory: Path, as_json: bool) -> None:
    """Start the servers, write DIR/streamapp.toml, and provision its pipelines.

    If ./streamapp.toml names DIR as its `stack`, that file's pipelines are provisioned instead.
    """
    quiet_logs()
    servers = Stack(directory)
    servers.up()
    config = write_settings(servers)
    project = _project_on(directory)
    config, settings = (DEFAULT_FILE, project) if project else (config, load(config, environ={}))
    plans = load_plans(settings)
    for line in run(settings, lambda kafka: inspect(plans, kafka, create=True)):
        if line.failed:
            raise SetupError(f"the servers are up, but {line.resource} is not: {line.detail}")
    addresses = {name: f"127.0.0.1:{servers.port(name)}" for name in SERVERS}
    if as_json:
        return print_json({"config": str(config), **addresses})
    print_table(("Server", "Address"), addresses.items())
    export = "" if project else f"  export STREAMAPP_CONFIG={shlex.quote(str(config))}\n"
    return click.echo(f"\nNext:\n{export}  streamapp worker")


def _project_on(directory: Path) -> Settings | None:
    """The settings in the working directory, if they use this stack."""
    with contextlib.suppress(SetupError):  # its own commands say what is wrong with it
        settings = load(DEFAULT_FILE, environ={})
        if settings.stack and settings.stack.resolve() == directory.resolve():
            return settings
    return None


@stack.command()
@_directory
@click.option("--wipe", is_flag=True, help="Also delete the servers' data.")
def down(directory: Path, wipe: bool) -> None:
    """Stop the servers. Their data stays for the next `up`."""
    servers = Stack(directory)
    if not directory.is_dir() or not servers.names:
        return click.echo(f"No stack is in {directory}. Name another with --dir.", err=True)
    return servers.discard() if wipe else servers.down()


@stack.command()
@_server
@_directory
def stop(name: str, directory: Path) -> None:
    """Stop one server, to try an outage."""
    _existing(directory).stop(name)


@stack.command()
@_server
@_directory
def start(name: str, directory: Path) -> None:
    """Start a stopped server again."""
    _existing(directory).start(name)


def _existing(directory: Path) -> Stack:
    if not directory.is_dir() or not (servers := Stack(directory)).names:
        raise SetupError(f"no stack is in {directory}: run `streamapp stack up`, or give --dir")
    return servers


@click.command()
@click.option("--keep", is_flag=True, help="Leave the servers and a worker running afterwards.")
def demo(keep: bool) -> None:
    """Watch a blocked order, an outage and a killed worker lose nothing, on real servers."""
    from streamapp.demo import play

    for number in (signal.SIGTERM, signal.SIGHUP):  # the servers would outlive a plain death
        signal.signal(number, lambda *_: sys.exit(1))
    raise click.exceptions.Exit(0 if play(keep=keep) else 1)
