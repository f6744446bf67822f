import io

import pytest

from streamapp import as_utf8
from streamapp.text import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "\r\n\r\nZCZC é ЗЦЗЦ\r\n", "long é" * 50_000], ids=len)
def test_every_unicode_encoding_gives_the_same_bytes(encoding, text):
    assert as_utf8(io.BytesIO(text.encode(encoding))).read() == text.encode()


@pytest.mark.parametrize("start", [b"\0", b"\0\0\0\0\0", b"\0" * 100, b"\r\0\n", b"\n\0\0\0"])
def test_a_serial_lines_padding_is_not_taken_for_a_wide_encoding(start):
    assert as_utf8(io.BytesIO(start + b"ZCZC ABC001")).read() == start + b"ZCZC ABC001"


def test_bytes_that_are_not_utf8_pass_unchanged_or_are_refused(tmp_path):
    (tmp_path / "latin").write_bytes(b"caf\xe9 au lait")
    assert as_utf8(io.BytesIO(b"caf\xe9 au lait")).read() == b"caf\xe9 au lait"
    with pytest.raises(UnicodeError):
        read_text(tmp_path / "latin")
