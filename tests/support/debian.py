"""Installs Debian's packages for the tests that need them."""

import os
import platform
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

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


def unpacked(package, *more):
    """A folder in the cache with the files of packages and of what they need. Needs no root."""
    download = ["install", "--download-only", "--no-install-recommends"]
    name = f"{package}-{crc32(' '.join(more).encode()):08x}" if more else package
    return _cached(name, partial(_unpack, download, [package, *more]))


def unpacked_from_non_free(package):
    """Likewise, but of this package alone. The system need not have non-free among its sources."""
    return _cached(package, partial(_unpack, ["download"], [package], component="non-free"))


def libraries(root):
    """The environment in which an unpacked program finds its unpacked libraries."""
    return {"LD_LIBRARY_PATH": ":".join(map(str, root.glob("**/lib/*-linux-gnu")))}


def _cached(name, unpack):
    return fetched(cache_directory() / name, f"Debian's {name}", unpack)


def _unpack(download, packages, target, component=None):
    # With lists and a cache of its own, apt needs no root and starts no service.
    with TemporaryDirectory(dir=target) as name:
        scratch = Path(name)
        for folder in ("lists", "archives"):
            (scratch / folder / "partial").mkdir(parents=True)
        (scratch / "apt.conf").write_text("#clear APT::Update;\nDebug::NoLocking true;\n")
        apt = ["apt-get", "--quiet", "--yes", "--config-file", "apt.conf"]
        apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        if component:
            (scratch / "sources.list").write_text(_sources(component))
            apt += ["-o", f"Dir::Etc::SourceList={scratch}/sources.list"]
            apt += ["-o", "Dir::Etc::SourceParts=-"]
        for arguments in (["update"], [*download, *packages]):
            Command([*apt, *arguments], scratch).run(timeout=FETCH_TIMEOUT)
        for archive in scratch.glob("**/*.deb"):
            Command(["dpkg-deb", "--extract", archive, target]).run()


def _sources(component):
    """Another component of the release that this system runs, from its own mirrors."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    listed = Command(["apt-get", "--print-uris", "update"]).run()
    found = re.findall(rf"'(\S+)/dists/({release}(?:-security)?)/main/", listed)
    key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
    return "".join(f"deb [{key}] {url} {suite} {component}\n" for url, suite in sorted(set(found)))
