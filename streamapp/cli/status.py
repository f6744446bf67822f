"""``streamapp status``."""

import click

from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, print_table, run
from streamapp.status import backlogs


@click.command()
@json_option
@config_option
def status(as_json: bool) -> None:
    """Show each pipeline's lag, waiting retries and dead letters. Needs no worker."""
    settings = load_settings()
    found = run(settings, lambda kafka: backlogs(kafka, list(settings.pipelines)))
    if as_json:
        return print_json(found)
    return print_table(
        ("Pipeline", "Received", "Lag", "Retries waiting", "State"),
        [
            (
                it.pipeline,
                it.received,
                it.lag,
                it.retries_waiting,
                f"paused by {it.pause.by}" if it.pause else "",
            )
            for it in found
        ],
    )
