"""``streamapp new``."""

from pathlib import Path

import click
import jinja2

from streamapp.errors import SetupError
from streamapp.settings.plans import require_name


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a small project in the folder NAME: a pipeline, settings, a migration and a test."""
    require_name(name)
    folder = Path(name)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamapp.cli", "project"), keep_trailing_newline=True
    )
    try:
        folder.mkdir(exist_ok=True)
        if any(folder.iterdir()):
            raise SetupError(f"the folder {name} is not empty: choose another name")
        for template in templates.list_templates(["jinja"]):
            file = folder / template.removesuffix(".jinja").replace("gitignore", ".gitignore")
            file.parent.mkdir(exist_ok=True)
            file.write_text(templates.get_template(template).render(name=name), encoding="utf-8")
    except OSError as error:
        raise SetupError(f"cannot write in {name}: {error.strerror}") from None
    click.echo(
        f"Wrote {name}/. In that folder, run it with:\n"
        "  streamapp stack up\n"
        "  streamapp worker\n"
        f"Then send it something: streamapp send {name} messages.jsonl"
    )
