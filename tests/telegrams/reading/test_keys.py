from hashlib import blake2b

import pytest

from agents.telegrams import samples
from agents.telegrams.reading import (
    CAATSM_CATEGORIES,
    CATEGORIES,
    content_fingerprint,
    fingerprint,
    order_key,
    validate,
)

HEADER = b"ZCZC KLA0417 200915\r\nFF ZBTJZPZX\r\n200914 ZSAMZTZX\r\n"


@pytest.mark.parametrize(
    ("body", "key"),
    [
        (HEADER + b"(ARR-CXA8101/A1234-ZSAM-ZBTJ0912)", b"CXA8101"),
        (b"(chga/b002a/b001\r\n- b123-zsam-zbtj-8/in)", b"B123"),
        (b"(ALR-INCERFA/ZBAAZQZX/OVERDUE\n-B123-VG", b"B123"),
        (HEADER + b"TAF AMD ZBTJ 201100Z 2012/2112=", b"ZBTJ"),
        (b"SACI31 ZBBB 201200\nZBTJ 201200Z 27004MPS=", b"ZBTJ"),
        (HEADER + b"(LAMB/A007A/B002)", b"ZSAMZTZX"),
        (b"QU PEKUDCA\n.XMNUOMF 200914\nTEXT", b"XMNUOMF"),
        (b"\xff\x00", None),
        (b"", None),
    ],
)
def test_the_order_key_is_the_callsign_else_the_station_else_the_originator(body, key):
    assert order_key(body) == key


def test_the_fingerprint_never_changes():
    """Stored rows hold it, so another value would turn every repeat into a conflict."""
    found = content_fingerprint("\ufeff ZCZC A1\r\r\n\n  Text\té \x0b\nNNNN\n")
    assert found == blake2b("ZCZC A1 Text é NNNN".encode(), digest_size=16).digest()
    assert found.hex() == "add7152c2511b99db1416063c59332eb"


def test_the_fingerprint_ignores_padding_but_not_content(telegram):
    body = HEADER + b"(ARR-B123-ZSAM-ZBTJ0912)\r\nNNNN"
    first = telegram(body)
    assert fingerprint(first) == content_fingerprint(first.content)
    assert fingerprint(first) == fingerprint(telegram(body.replace(b"\r\n", b" \n\n")))
    assert fingerprint(first) != fingerprint(telegram(body.replace(b"0912", b"0913")))


def test_samples_are_faultless_telegrams_of_many_types(telegram, now):
    found = [telegram(samples.telegram(number, when=now)) for number in range(500)]
    for number, one in enumerate(found):
        validate(one)
        assert (one.message_id, one.warnings) == (samples.heading_id(number), ())
    categories = {one.category for one in found}
    assert CAATSM_CATEGORIES - {"SPECI"} < categories < CATEGORIES


def test_a_sample_can_be_about_a_given_flight(now):
    bodies = [samples.telegram(number, when=now, flight="TEST1") for number in range(100)]
    assert {order_key(body) for body in bodies} == {b"TEST1"}


def test_sample_ids_do_not_repeat():
    numbers = [*range(20_000), *range(20_000, 138_000_000, 10_000)]
    assert len({samples.heading_id(number) for number in numbers}) == len(numbers)
