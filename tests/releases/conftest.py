"""The code of each release, taken from git's history."""

import os
import subprocess

import pytest

from streamapp.errors import SetupError
from tests.support.site import ROOT

RELEASES = ["de1fc9f"]  # Add each released commit, and never remove one.


def unpack(commit, directory):
    """On PYTHONPATH, the directory then hides today's code."""
    command = ["git", "archive", commit, ":!tests"]  # Its tests would hide today's.
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise SetupError(
            f"git cannot give the release {commit} ({archive.stderr.decode().strip()}). "
            "Use a clone with its whole history: git fetch --unshallow"
        )
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-xf", "-"], cwd=directory, input=archive.stdout, check=True)
    return directory


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A directory with the release's files."""
    try:
        return unpack(request.param, tmp_path_factory.mktemp(request.param))
    except SetupError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
