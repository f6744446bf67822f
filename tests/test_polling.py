import pytest

from tests.support.waiting import eventually, until_equal


async def test_a_probes_own_failure_is_not_reported_as_a_timeout():
    async def refused():
        raise AssertionError("the server said no")

    with pytest.raises(AssertionError, match="the server said no"):
        await until_equal(refused, 1)


async def test_a_wait_that_runs_out_fails_and_shows_the_last_value():
    with pytest.raises(AssertionError, match="2 != 1"):
        await until_equal(lambda: 2, 1, timeout=0)
    with pytest.raises(AssertionError, match="still None"):
        await eventually(lambda: None, timeout=0)
