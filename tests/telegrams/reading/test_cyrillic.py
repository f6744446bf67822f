# ruff: noqa: RUF001
import io

import pytest

from agents.telegrams.reading import read, split_log, validate

ARR = "(ARR-RA0417-UNNT-UNOO0912)"
HEADER = "ЗЦЗЦ НОА417 200915\nФФ УНООЗТЗЬ УНООЗЩЗЬ\n200914 УННТЗПЗЬ\n"
WHOLE = f"{HEADER}{ARR}\nНННН"
TEXT = "ВПП ЗАКРЫТА\nДО 1200"


@pytest.mark.parametrize(
    "text",
    [WHOLE, WHOLE.replace("\n", "\r\r\n"), WHOLE.replace("\n", " "), "\ufeff" + WHOLE],
    ids=["plain", "CR CR LF", "one line", "byte-order mark"],
)
def test_the_envelope_is_read_into_latin_letters(telegram, text):
    found = telegram(text)
    validate(found)
    assert (found.message_id, found.date_time, found.originator) == ("NOA417", "200915", "UNNTZPZX")
    addressed = found.priority_indicator, found.primary_address, found.secondary_addresses
    assert addressed == ("FF", "UNOOZTZX", "UNOOZQZX")
    assert (found.body_data, found.warnings) == (telegram(ARR).body_data, ())
    assert found.content == text


def test_the_text_keeps_its_letters(telegram):
    found = telegram(f"{HEADER}{TEXT}\nНННН")
    assert (found.message_id, found.category, found.body) == ("NOA417", "", TEXT + "\n")


@pytest.mark.parametrize("gap", ["", "\r\n\r\n"])
def test_telegrams_in_both_alphabets_come_apart(now, gap):
    latin = f"ZCZC KLA0417 200915\nFF ZBTJZPZX\n200914 ZSAMZTZX\nCOPY OF\n{WHOLE}\nNNNN\n"
    texts = [latin, WHOLE, f"{HEADER}{TEXT}\nНННН", WHOLE + "\n", latin]
    body, expected = gap.join(texts).encode(), [text.strip() for text in texts]
    assert [found.content for found in read(body, now)] == expected
    assert [piece.decode() for _, piece in split_log(io.BytesIO(body))] == expected
