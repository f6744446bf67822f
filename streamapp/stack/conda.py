"""A script that installs conda-forge packages: ``conda.py PREFIX REQUIREMENT...``."""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rattler import Gateway, VirtualPackage, install, solve


async def fetch(prefix: Path, requirements: list[str]) -> None:
    with TemporaryDirectory(dir=prefix) as downloads:
        records = await solve(
            ["conda-forge"],
            requirements,
            gateway=Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    os.umask(0o022)  # Another account runs PostgreSQL for root.
    try:
        asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        sys.exit(str(error))
    os._exit(0)  # rattler's threads may still be running, and must not meet a closing interpreter.
