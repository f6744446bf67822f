"""Options that many commands take. Light to import, so that ``--help`` is quick."""

import os

import click


def _use_config(context: click.Context, option: click.Parameter, path: str | None) -> None:
    # Through the environment, so that it works before or after the subcommand, and for a worker.
    if path:
        os.environ["STREAMAPP_CONFIG"] = path


config_option = click.option(
    "--config",
    "-c",
    metavar="FILE",
    callback=_use_config,
    expose_value=False,
    help="The settings file. Default: $STREAMAPP_CONFIG, or ./streamapp.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _as_lane(context: click.Context, option: click.Parameter, text: str | None) -> str:
    if text is None:
        return ""
    if not text:
        raise click.BadParameter("it is empty")
    from streamapp.delivery.decode import lane_name

    return lane_name(text)


lane_option = click.option("--lane", metavar="LANE", callback=_as_lane, help="Only this lane.")
