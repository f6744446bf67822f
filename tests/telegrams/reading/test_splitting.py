import io
import itertools
import os
import random

import pytest

from agents.telegrams.reading import Unreadable, parse, read, split, split_log

ARR = "(ARR-CXA8101-ZSAM-ZBTJ0912)"
HEADER = "KLA0417 200915\nFF ZBTJZPZX\n200914 ZSAMZTZX\n"
METAR = "METAR ZBTJ 201200Z 27004MPS 9999 FEW030 12/M03 Q1018"
TELEGRAMS = [
    f"ZCZC {HEADER}{ARR}\nNNNN",
    f"ZCZC {HEADER}{ARR}",
    f"\x01{HEADER}\x02{ARR}\n\x0b\x03",
    f"{HEADER}{ARR}",
    f"FF ZBTJZPZX\n200914 ZSAMZTZX\n{ARR}",
    f"ZCZC {HEADER}PLEASE CHECK\n{ARR}\nNNNN",
    f"QU PEKUDCA\n.XMNUOMF 200914\nCOPY OF\nFF ZBTJZPZX\n200914 ZSAMZTZX\n{ARR}\nNNNN",
    f"ZCZC {HEADER}SACI31 ZBBB 201200\n{METAR}=\n{METAR}=\nNNNN",
    ARR,
    "(DEP-CXA8101-ZSAM0700\n-ZBTJ-RMK/SEE (A)\nTAF ZCZC NNNN\nONLY)",
    "(DEP-CXA8101-ZS",
    f"{METAR}=",
    METAR,
    "TAF ZBTJ 201100Z 2012/2112 9999\nTEMPO 2012/2014 RA=",
    "(A0102/25 NOTAMN\nQ)ZBPE/QMRLC\nA)ZBTJ\nE)RWY CLSD)",
]


def log(data):
    return [(number, piece.decode()) for number, piece in split_log(io.BytesIO(data))]


class Trickle(io.RawIOBase):
    """A stream that gives three bytes at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def read(self, size=-1):
        return self.data.read(3)


def test_any_two_telegrams_come_apart():
    for pair in itertools.product(TELEGRAMS, repeat=2):
        assert split("\n".join(pair).encode()) == [text.encode() for text in pair]


@pytest.mark.parametrize("text", [TELEGRAMS[0], TELEGRAMS[2], ARR, f"{METAR}="])
def test_telegrams_with_nothing_between_them_come_apart(text):
    assert split(text.encode() * 3) == [text.encode()] * 3


@pytest.mark.parametrize("text", TELEGRAMS)
def test_a_single_telegram_stays_as_it_came(text):
    body = f"\r\n{text}\r\n".encode()
    assert split(body) == [body]


def test_a_bad_telegram_does_not_spoil_its_siblings(now):
    good = TELEGRAMS[0].encode()
    items = read(b"\n".join([good, good.replace(b"CXA", b"\xff\0"), b"rubbish", good]), now)
    assert [isinstance(item, Unreadable) for item in items] == [False, True, True, False]


@pytest.mark.parametrize(
    "body",
    [bytes(range(256)) * 4, random.Random(1).randbytes(50_000), b"\x01" * 500, b"ZCZC\n" * 20_001],
    ids=["every byte", "random", "start signals", "too many"],
)
def test_rubbish_makes_one_dead_letter(poison, body):
    assert poison(body).status == "header_error"


def test_a_second_message_in_one_envelope_is_a_telegram_of_its_own(now):
    items = read(f"ZCZC {HEADER}{ARR}\n(CNL-B123-ZSAM-ZBTJ)\nNNNN".encode(), now)
    assert [(item.category, item.message_id) for item in items] == [("ARR", "KLA0417"), ("CNL", "")]


def test_an_oversized_telegram_in_a_message_keeps_its_bytes():
    large = f"ZCZC {HEADER}".encode() + b"TEXT\n" * 15_000 + b"NNNN"
    assert split(large + b"\n" + ARR.encode()) == [large, ARR.encode()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_log_is_read_however_it_was_saved(encoding, line_end):
    text = f"\n{TELEGRAMS[0]}\n\n-----\n  {ARR}\nNNNN\n{METAR}=\n\x1a".replace("\n", line_end)
    expected = [(2, TELEGRAMS[0].replace("\n", line_end)), (9, ARR), (11, f"{METAR}=")]
    data = text.encode(encoding)
    assert log(data) == expected
    assert [(number, piece.decode()) for number, piece in split_log(Trickle(data))] == expected


def test_logs_joined_end_to_end_keep_their_byte_order_marks_out_of_the_way(now):
    pieces = split_log(io.BytesIO(TELEGRAMS[0].encode("utf-8-sig") * 3))
    assert [parse(piece, now).message_id for _, piece in pieces] == ["KLA0417"] * 3


@pytest.mark.timeout(10)
@pytest.mark.parametrize("text", [TELEGRAMS[0], TELEGRAMS[2], f"{ARR}\r", f"{METAR}=\n"])
def test_a_pipe_yields_a_telegram_before_more_arrives(text):
    reader, writer = os.pipe()
    with open(reader, "rb") as stream, open(writer, "wb", buffering=0) as feed:
        feed.write(text.encode())
        assert next(split_log(stream)) == (1, text.strip("\r\n").encode())


@pytest.mark.parametrize("filler", [b"x" * 1000, b"x" * 999 + b"\n"], ids=["one line", "many"])
def test_an_endless_telegram_is_not_held_in_memory(filler, now):
    (_, endless), (_, following) = split_log(io.BytesIO(filler * 3000 + b"\n" + ARR.encode()))
    assert len(endless) < 1_300_000
    assert following == ARR.encode()
    with pytest.raises(Unreadable, match="too large"):
        parse(endless, now)
