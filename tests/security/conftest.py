import tempfile
from pathlib import Path

import pytest

from tests.security.certificates import Certificates
from tests.security.servers import Servers
from tests.support.site import Site


@pytest.fixture(scope="package")
def servers():
    """Mark its users with `xdist_group("security")`, so that a parallel run starts one set."""
    with tempfile.TemporaryDirectory(prefix="streamapp-test-") as directory:
        secured = Servers(Path(directory))
        try:
            secured.start()
            yield secured
        finally:
            secured.stack.discard()


@pytest.fixture
async def site(servers, tmp_path):
    """On the secured servers, as their administrator until a test changes that."""
    async with Site(servers.stack, tmp_path) as installation:
        installation.configure({"nats": servers.nats(user="admin")})
        yield installation


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)
