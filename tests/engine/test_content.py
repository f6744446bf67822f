"""Bodies as publishers really send them."""

import gzip
import json
import math
import subprocess
import sys
import time
import zlib
from dataclasses import dataclass

import pydantic
import pytest

from streamapp import Message, PermanentError, records
from streamapp.annotations import decoder_for
from streamapp.content import MAX_INFLATED

TEXT = '{"name": "Zürich"}'


def message(body, **headers):
    return Message(
        "orders", body, "origin", 0, {k.replace("_", "-"): v for k, v in headers.items()}
    )


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (TEXT.encode(), {}),
        (TEXT.encode("utf-8-sig"), {}),
        (TEXT.encode(), {"Content_Encoding": "binary", "Content_Type": "text/x; charset=binary"}),
        (TEXT.encode("latin-1"), {"Content_Type": 'application/json; Charset="ISO-8859-1"'}),
        (TEXT.encode("cp1252"), {"content_encoding": "windows-1252"}),
        (TEXT.encode("utf-16"), {"Content_Encoding": "UTF-16"}),
        (gzip.compress(TEXT.encode()), {"Content_Encoding": "gzip"}),
        (gzip.compress(TEXT.encode("utf-16")), {"Content_Encoding": "gzip:UTF-16"}),
        (
            gzip.compress(b'{"name": ') + gzip.compress('"Zürich"}'.encode()),
            {"Content_Encoding": "gzip"},
        ),
        (zlib.compress(TEXT.encode()), {"Content_Encoding": "deflate"}),
        (TEXT.encode(), {"Content_Encoding": "gzip"}),
        (TEXT.encode(), {"Content_Encoding": "punycode, base64, rot13"}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else " ".join(value.values()),
)
def test_what_is_declared_is_honoured(body, headers):
    read = message(body, **headers)
    assert (read.json, read.text, read.body) == ({"name": "Zürich"}, TEXT, body)


@pytest.mark.parametrize(
    ("body", "headers", "reason"),
    [
        (gzip.compress(TEXT.encode()), {}, "not utf-8 text"),
        (TEXT.encode("latin-1"), {}, "not utf-8 text"),
        ('{"a": 1}'.encode("utf-16-le"), {}, "not JSON"),
        (gzip.compress(TEXT.encode())[:-3], {"Content_Encoding": "gzip"}, "cut short"),
        (gzip.compress(TEXT.encode()) + b"junk", {"Content_Encoding": "gzip"}, "not valid gzip"),
        (b" ", {}, "it is empty"),
        (b"[" * 100_000, {}, "not JSON"),
    ],
    ids=range(7),
)
def test_nothing_is_guessed(body, headers, reason):
    with pytest.raises(PermanentError, match=reason):
        message(body, **headers).json  # noqa: B018


def test_whatever_python_writes_is_readable():
    written = {"a": math.nan, "b": -math.inf, "c": "\ud800", "d": 10**30, "e": "é"}
    assert repr(message(json.dumps(written).encode()).json) == repr(written)


def test_inflating_stops_at_the_limit_even_under_a_memory_cap():
    assert len(message(gzip.compress(b" " * MAX_INFLATED), Content_Encoding="gzip").text)
    code = """
import gzip, resource, streamapp
bomb = gzip.compress(bytes(50_000_000)) * 17
resource.setrlimit(resource.RLIMIT_AS, (200 * 2**20,) * 2)
try:
    streamapp.Message("orders", bomb, "", 0, {"Content-Encoding": "gzip"}).json
except streamapp.PermanentError as error:
    print(error.kind)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "oversized\n", result.stderr


def test_a_record_without_a_timestamp_is_received_when_it_is_read():
    before = time.time()
    envelope = records.foreign_envelope(records.LocalRecord(None, b"", [], timestamp=-1))
    assert envelope.origin == "kafka:test:0:0:-1"
    assert before - 1 <= envelope.received <= time.time() + 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("charset", ["iso-8859-1", "us-ascii", "utf-16", "cp500"])
@pytest.mark.parametrize("name", ["Zürich", "Bern"])
def test_json_in_utf8_keeps_its_value_whatever_charset_is_declared(encoding, charset, name):
    @dataclass
    class City:
        name: str

    class Town(pydantic.BaseModel):
        name: str

    async def city(message: Message[City]): ...

    async def town(message: Message[Town]): ...

    body = f'{{"name": "{name}"}}'.encode(encoding)
    read = message(body, Content_Type=f"application/json; charset={charset}")
    assert read.json == {"name": name}
    assert [decoder_for(handler)(read).name for handler in (city, town)] == [name, name]
