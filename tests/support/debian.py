"""Installs Debian's packages for the tests that need them."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from streamapp.stack.cache import FETCH_TIMEOUT, cache_directory, fetched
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


def unpacked(package):
    """A folder in the cache with the files of a package and of what it needs. Needs no root."""
    return fetched(cache_directory() / package, f"Debian's {package}", partial(_unpack, package))


def _unpack(package, target):
    # With lists and a cache of its own, apt needs no root and starts no service.
    with TemporaryDirectory(dir=target) as name:
        scratch = Path(name)
        for folder in ("lists", "archives"):
            (scratch / folder / "partial").mkdir(parents=True)
        (scratch / "apt.conf").write_text("#clear APT::Update;\nDebug::NoLocking true;\n")
        apt = ["apt-get", "--quiet", "--yes", "--config-file", "apt.conf"]
        apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        download = ["install", "--download-only", "--no-install-recommends", package]
        for arguments in (["update"], download):
            Command([*apt, *arguments], scratch).run(timeout=FETCH_TIMEOUT)
        for archive in scratch.glob("archives/*.deb"):
            Command(["dpkg-deb", "--extract", archive, target]).run()
