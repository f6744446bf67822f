"""``streamapp provision`` and ``streamapp check``."""

import click

from streamapp.cli.options import config_option, json_option
from streamapp.cli.shared import load_settings, print_json, run
from streamapp.provision import Line, inspect
from streamapp.redaction import printable, redact
from streamapp.settings.plans import load_plans

_COLOURS = {"ok": "green", "created": "green", "warning": "yellow"}


@click.command()
@click.option("--dry-run", is_flag=True, help="Print a script for an administrator instead.")
@json_option
@config_option
def provision(dry_run: bool, as_json: bool) -> None:
    """Create the topics, streams, queues and schema that are missing. Others stay as they are."""
    lines = _inspect(create=not dry_run)
    if dry_run:
        lines = [line for line in lines if line.failed]
    if dry_run and not as_json:
        click.echo(_script(lines))
    else:
        _print(lines, as_json)
    if any(line.failed and not (dry_run and line.state == "missing") for line in lines):
        raise click.exceptions.Exit(1)


@click.command()
@json_option
@config_option
def check(as_json: bool) -> None:
    """Verify the settings, the servers and their resources. Changes nothing."""
    lines = _inspect(create=False)
    _print(lines, as_json)
    if any(line.state == "missing" for line in lines) and not as_json:
        click.echo("\n`streamapp provision` creates what is missing, where it may.", err=True)
    if any(line.failed for line in lines):
        raise click.exceptions.Exit(1)


def _inspect(*, create: bool) -> list[Line]:
    settings = load_settings()
    plans = load_plans(settings)
    return run(settings, lambda kafka: inspect(plans, kafka, create=create))


def _script(lines: list[Line]) -> str:
    """For a shell. What has no command is a comment, and what pipelines share stands once."""
    steps = [
        f"# {printable(line.resource)} is {line.state}"
        + (f"\n{line.command}" if line.command else f": {printable(line.detail)}")
        for line in lines
    ]
    return "\n\n".join(["set -e", *dict.fromkeys(steps)]) if steps else "# Nothing is missing."


def _print(lines: list[Line], as_json: bool) -> None:
    if as_json:
        return print_json(lines)
    pipeline = None
    for line in lines:
        if line.pipeline != pipeline:
            click.secho(pipeline := line.pipeline, bold=True)
        state = click.style(f"{line.state:8}", fg=_COLOURS.get(line.state, "red"))
        click.echo(f"  {state} {printable(line.resource)}")
        if line.state not in ("ok", "created"):
            for detail in redact(line.detail).splitlines():
                click.echo(f"           {printable(detail)}")
    return None
