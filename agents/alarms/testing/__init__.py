"""The tests that every desk must pass, to run on your own. They need pytest and pytest-asyncio."""

import pytest

pytest.register_assert_rewrite("agents.alarms.testing.contract")

from agents.alarms.testing.contract import DeskContract, Office  # noqa: E402

__all__ = ["DeskContract", "Office"]
