"""``streamapp dlq``."""

import copy

import click

from streamapp.cli.dlq.acting import discard, redrive, reindex, reopen
from streamapp.cli.dlq.looking import export, list_, show
from streamapp.cli.options import config_option


@click.group(commands=[list_, show, redrive, discard, reopen, export, reindex])
@config_option
def dlq() -> None:
    """Inspect, redrive and discard dead letters. Needs no worker.

    Start with `streamapp dlq list --groups`, which sorts them by cause.
    """


# The first release's name for it.
_restore = copy.copy(reopen)
_restore.hidden = True
dlq.add_command(_restore, "restore")
