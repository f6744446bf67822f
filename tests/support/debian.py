"""Installs Debian's packages for the tests that need them."""

import os
from pathlib import Path

from streamapp.stack.cache import cache_directory
from streamapp.stack.locks import locked
from streamapp.stack.processes import Command


class Unavailable(Exception):
    """A program is not installed, and cannot be here. The text says why."""


def ensure(program, packages, installed):
    """Install unless ``installed()``. A failing apt is an error, not ``Unavailable``."""
    if installed():
        return
    if not Path("/etc/debian_version").exists():
        raise Unavailable(f"{program} is installed from Debian's packages; this is not Debian.")
    apt_install = ["install", "--yes", "--no-install-recommends", *packages]
    if os.geteuid() != 0:
        raise Unavailable(
            f"{program} is not installed. As root, run: apt-get {' '.join(apt_install)}"
        )
    with locked(cache_directory() / "apt.lock"):
        if not installed():
            for arguments in (["update"], apt_install):
                apt = ["apt-get", "--quiet", "-o", "DPkg::Lock::Timeout=300", *arguments]
                Command(apt, env={"DEBIAN_FRONTEND": "noninteractive"}).run(timeout=900)
