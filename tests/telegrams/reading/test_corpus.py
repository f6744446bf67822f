"""Telegrams from public sources. Their licences keep them out of this repository."""

import io
import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from agents.telegrams.reading import Telegram, Unreadable, read, split_log


def records(name):
    path = Path(__file__).parents[4] / "shared" / "telegrams" / name
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


RECORDS, ONCE_MISREAD = records("corpus.jsonl"), records("misread.jsonl")
NOW = datetime(2025, 3, 20, tzinfo=UTC)

pytestmark = pytest.mark.skipif(not RECORDS, reason="the outside corpus is not here")


def pick(found, expected):
    """The parts of ``found`` that ``expected`` speaks of."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: pick(found.get(name), value) for name, value in expected.items()}
    if isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        return list(map(pick, found, expected))
    return found


@pytest.mark.parametrize("record", RECORDS + ONCE_MISREAD, ids=lambda record: record["name"])
def test_a_record_gives_its_expected_fields(record):
    (item,) = read(record["text"].encode(), NOW)
    if record["expect"].get("poison"):
        assert isinstance(item, Unreadable)
    else:
        assert isinstance(item, Telegram), item
        found = msgspec.structs.asdict(item) | {"body": item.body_data}
        assert pick(found, record["expect"]) == record["expect"]


@pytest.mark.parametrize("gap", ["\n", "\r\n\r\n"])
def test_the_records_saved_as_one_log_come_apart_again(gap):
    texts = [record["text"].strip() for record in RECORDS if record["text"]]
    pieces = split_log(io.BytesIO(gap.join(texts).encode()))
    assert [piece.decode() for _, piece in pieces] == texts
