"""The private cache for programs that the machine lacks."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from streamapp.errors import SetupError
from streamapp.stack.locks import locked
from streamapp.stack.processes import Command

FETCH_TIMEOUT = 900.0


def cache_directory() -> Path:
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "streamapp"


def fetched(target: Path, title: str, fetch: Callable[[Path], object]) -> Path:
    """Return ``target``, which ``fetch`` fills unless an earlier call did so to the end."""
    # A mark rather than a rename, because conda packages embed the path they are installed at.
    complete = target / ".complete"
    if complete.exists():
        return target
    with locked(target.with_name(f"{target.name}.lock")):
        if complete.exists():
            return target
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        try:
            with _progress() as progress:
                task = progress.add_task(f"Fetching {title}", total=1)
                fetch(target)
                progress.update(task, completed=1, description=f"Fetched {title}")
        except SetupError as error:
            raise SetupError(
                f"Could not fetch {title}: {error}\n"
                "Check the network and the free disk space, then try again."
            ) from error
        complete.touch()
    return target


def from_conda_forge(*requirements: str, cache: Path | None = None) -> Path:
    """Return the prefix that holds the packages and all they need, named after the first."""
    package = requirements[0].split()[0]

    def install(prefix: Path) -> None:
        # In a process of its own, which Ctrl-C can end and which has no event loop running.
        script = Path(__file__).with_name("conda.py")
        arguments = [sys.executable, "-P", str(script), str(prefix), *requirements]
        Command(arguments).run(timeout=FETCH_TIMEOUT)

    return fetched((cache or cache_directory()) / package, f"{package} from conda-forge", install)


def _progress() -> Progress:
    return Progress(
        SpinnerColumn(finished_text="[green]✓"),
        TextColumn("{task.description}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
    )
