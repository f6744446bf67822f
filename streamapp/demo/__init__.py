"""``streamapp demo``: three pipelines on real servers, with faults, and a count at the end."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import uvloop
from rich.console import Console

from streamapp.demo.scenes import Demo
from streamapp.demo.tally import print_tallies
from streamapp.errors import SetupError
from streamapp.stack import SERVERS, Stack
from streamapp.stack.installation import write_settings

_KEPT = Path(".streamapp/demo")
_ORDERS = {"module": "streamapp.demo.orders", "subject": "shop.orders"}


def play(*, keep: bool) -> bool:
    """Return whether the counts add up."""
    console = Console(highlight=False, soft_wrap=True)
    stack = Stack(_fresh(_KEPT) if keep else Path(tempfile.mkdtemp(prefix="streamapp-demo-")))
    kept = False
    try:
        console.print("[bold]Starting Kafka, PostgreSQL, NATS and RabbitMQ[/] on loopback")
        stack.up()
        config = write_settings(stack, {"orders": _ORDERS})
        story = Demo(stack, config, console)
        tallies = uvloop.run(story.tell())
        adds_up = print_tallies(console, tallies)
        if keep:
            kept = True
            _print_next_steps(console, stack, config, story.worker.url)
        return adds_up
    finally:
        if not kept:
            stack.discard()
            shutil.rmtree(stack.directory, ignore_errors=True)


def _fresh(directory: Path) -> Path:
    if directory.exists():
        earlier = Stack(directory)
        if any(earlier.running(name) for name in earlier.names):
            raise SetupError(
                f"an earlier demo is still up: `streamapp stack down --dir {directory}` ends it"
            )
        earlier.discard()
        shutil.rmtree(directory)
    return directory


def _print_next_steps(console: Console, stack: Stack, config: Path, url: str) -> None:
    directory = shlex.quote(str(stack.directory))
    commands = shlex.quote(str(Path(sys.executable).parent))
    servers = ", ".join(f"{name} :{stack.port(name)}" for name in SERVERS)
    lines = [
        f"\nStill up on 127.0.0.1: {servers}",
        f"  Console        {url}/console",
        f"  Faust's stats  {url}/",
        f"  Metrics        {url}/metrics",
        f"  Worker's log   {stack.directory / 'worker.log'}",
        "\nTry next:",
        f'  export PATH={commands}:"$PATH" STREAMAPP_CONFIG={shlex.quote(str(config))}',
        "  streamapp status",
        "  streamapp dlq list",
        "  streamapp trace 67890",
        "  echo '(ARR-CCA1532-ZSSS-ZBTJ1604)' | streamapp send telegrams -",
        f"  streamapp stack stop postgres --dir {directory}",
        f"  streamapp stack down --dir {directory}    # ends the servers and the worker",
    ]
    console.print("\n".join(lines), markup=False)
