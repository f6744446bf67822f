"""The saved results: the latest of each measure, so that one can be run again alone."""

import json
import os
import platform
import re
from datetime import UTC, datetime
from pathlib import Path

import click
import psutil

_VERSION = 1


def load(path: Path) -> dict[str, dict]:
    if not path.exists():
        return {}
    try:
        saved = json.loads(path.read_bytes())
        if saved["v"] == _VERSION:
            return dict(saved["measures"])
    except (ValueError, LookupError, TypeError, OSError):
        pass
    raise click.ClickException(f"{path} holds no results of this benchmark: delete or move it")


def save(path: Path, name: str, measure: dict) -> None:
    measures = load(path) | {name: measure}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps({"v": _VERSION, "measures": measures}, indent=1))
    draft.replace(path)


def conditions(*, quick: bool) -> dict[str, object]:
    memory = psutil.virtual_memory().total / 2**30
    machine = (
        f"{os.cpu_count()} cores ({_processor()}), {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )
    return {"date": f"{datetime.now(UTC):%Y-%m-%d}", "machine": machine, "quick": quick}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()
