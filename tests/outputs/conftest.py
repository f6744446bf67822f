import pytest

from streamapp.dependency import ensure


@pytest.fixture
async def ready(site):
    """Configures and provisions an output, as a worker would."""
    outputs = []

    async def prepare(output):
        outputs.append(output)
        output.configure(site.settings, "sender")
        await ensure(output.name, output.survey)
        return output

    yield prepare
    for output in outputs:
        await output.close()
