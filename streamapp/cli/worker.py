"""``streamapp worker``."""

import os
import sys

import click

from streamapp.cli.options import config_option


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--addr", metavar="HOST:PORT", help="Overrides monitoring.addr.")
@click.option("--data-dir", metavar="DIR", help="Overrides worker.data_dir.")
@click.option("--log-level", metavar="LEVEL", help="Overrides log.level.")
@click.argument("faust_options", nargs=-1, type=click.UNPROCESSED)
@config_option
def worker(
    addr: str | None, data_dir: str | None, log_level: str | None, faust_options: tuple[str, ...]
) -> None:
    """Run a worker. Short for `faust -A streamapp.app worker`, whose options it takes too."""
    flags = {"MONITORING__ADDR": addr, "WORKER__DATA_DIR": data_dir, "LOG__LEVEL": log_level}
    os.environ.update({f"STREAMAPP_{key}": value for key, value in flags.items() if value})
    faust = [sys.executable, "-P", "-m", "faust", "-A", "streamapp.app", "worker"]
    os.execv(sys.executable, [*faust, *faust_options])
