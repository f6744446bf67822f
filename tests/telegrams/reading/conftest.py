from datetime import UTC, datetime

import pytest

from agents.telegrams.reading import Telegram, Unreadable, read

NOW = datetime(2025, 3, 20, 12, 30, tzinfo=UTC)


def _only(expected_type):
    def only(text, received_at=NOW):
        (item,) = read(text if isinstance(text, bytes) else text.encode(), received_at)
        assert isinstance(item, expected_type), item
        return item

    return only


@pytest.fixture(scope="session")
def now():
    return NOW


@pytest.fixture(scope="session")
def telegram():
    """Reads a message that must hold one good telegram."""
    return _only(Telegram)


@pytest.fixture(scope="session")
def poison():
    """Reads a message that must be unusable, and gives the error."""
    return _only(Unreadable)
