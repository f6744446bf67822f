"""A pipeline that makes its worker write its HTTP routes to the file that a message names."""

import json
import re
from pathlib import Path

import streamapp
from streamapp import Pipeline

routes = Pipeline("routes")


@routes.handler
async def write(message):
    from streamapp.app import app  # It is still being built when this module is imported.

    found = [f"{it.method} {path}" for it in app.web.web_app.router.routes() for path in paths(it)]
    code = str(Path(streamapp.__file__).parents[1])
    Path(message.json["file"]).write_text(json.dumps({"routes": found, "code": code}))


def paths(route):
    """A part such as {action:redrive|discard} gives a path for each word, and any other a star."""
    pattern = route.resource.get_info().get("pattern", re.compile("")).pattern
    found = [route.resource.canonical]
    for name in re.findall(r"{(\w+)}", route.resource.canonical):
        choice = re.search(rf"\(\?P<{name}>([\w|-]+)\)", pattern)
        words = choice[1].split("|") if choice else ["*"]
        found = [path.replace(f"{{{name}}}", word) for path in found for word in words]
    return found
