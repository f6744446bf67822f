"""The code of each release, taken from git's history."""

import os
import subprocess

import pytest

from tests.support.site import ROOT

RELEASES = ["de1fc9f"]  # Add each released commit, and never remove one.


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A directory with the release's files. On PYTHONPATH, it hides today's code."""
    commit = request.param
    command = ["git", "archive", commit, ":!tests"]  # Its tests would hide today's.
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"git cannot give the release {commit} ({archive.stderr.decode().strip()}). "
            "Use a clone with its whole history: git fetch --unshallow"
        )
    directory = tmp_path_factory.mktemp(commit)
    subprocess.run(["tar", "-xf", "-"], cwd=directory, input=archive.stdout, check=True)
    return directory
