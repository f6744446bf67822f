"""``streamapp init``."""

from importlib.resources import files
from pathlib import Path

import click

from streamapp.errors import SetupError


@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True), default="streamapp.toml")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(file: Path, force: bool) -> None:
    """Write a commented settings file: FILE, by default ./streamapp.toml. `-` prints it."""
    template = files("streamapp.cli").joinpath("template.toml").read_text(encoding="utf-8")
    if str(file) == "-":
        return click.echo(template, nl=False)
    try:
        file.touch(mode=0o600, exist_ok=force)  # it will hold passwords
        file.write_text(template, encoding="utf-8")
    except FileExistsError:
        raise SetupError(f"{file} exists already: name another file, or add --force") from None
    except OSError as error:
        raise SetupError(f"cannot write {file}: {error.strerror}") from None
    return click.echo(f"Wrote {file}. Set your servers' addresses, then run `streamapp check`.")
