"""One set of real servers for the whole run, and a fresh installation on them for each test."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from streamapp.stack import Stack
from tests.alarms.rt_site import RtSite
from tests.support.rt import RequestTracker, Unavailable, install
from tests.support.site import Site
from tests.support.znuny import start_znuny

# Set it to the directory of a running `streamapp stack up` to save starting the servers.
STACK_VARIABLE = "STREAMAPP_TEST_STACK"


def pytest_configure(config):
    # A shell ignores SIGINT for a background job, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if STACK_VARIABLE not in os.environ:
        # Chosen here so that parallel test processes inherit it; the first to need it starts it.
        directory = os.environ[STACK_VARIABLE] = tempfile.mkdtemp(prefix="streamapp-test-")
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
        config.add_cleanup(Stack(Path(directory)).discard)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(mark.args == ("znuny",) for mark in item.iter_markers("xdist_group")):
            item.add_marker("znuny")
    # Those that ask for their own time go first, so that none is left running alone at the end.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


@pytest.fixture(scope="session")
def stack():
    """Shared by all tests, so never stop its servers: use a Proxy or `own_stack`."""
    shared = Stack(Path(os.environ[STACK_VARIABLE]))
    shared.up()
    return shared


@pytest.fixture(scope="session")
def rt(tmp_path_factory):
    """Mark its users with `xdist_group("rt")`, so that a parallel run starts only one."""
    try:
        install()
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    with RequestTracker(tmp_path_factory.mktemp("rt")) as server:
        yield RtSite(server)


@pytest.fixture(scope="session")
def znuny(stack, tmp_path_factory):
    """Likewise with `xdist_group("znuny")`, which also leaves them to `-m znuny`."""
    with start_znuny(tmp_path_factory.mktemp("znuny"), stack.postgres_url) as server:
        yield server


@pytest.fixture
def own_stack():
    """Servers that this test may stop. Start only those it needs: `own_stack.up(["nats"])`."""
    with tempfile.TemporaryDirectory(prefix="streamapp-test-") as directory:
        private = Stack(Path(directory))
        yield private
        private.discard()


@pytest.fixture
async def site(stack, tmp_path):
    async with Site(stack, tmp_path) as installation:
        yield installation
