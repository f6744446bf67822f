import pytest

from tests.deadletters.support import Rig


@pytest.fixture
async def rig(site):
    async with Rig(site) as ready:
        yield ready
