"""Every group of a report is in a field or in a warning."""

import json
import random
import re

import pytest

from agents.telegrams.reading import parse

# Each entry stands for itself with any digit in place of #. The last line is not weather.
SHAPES = """
2#00#KT 2#0P4#MPS 2#04#GP9#KT VRB0#KT ///1#KT /////KT 1#0V2#0 WS0#0/2#04#KT WS0#0/2#010#KT
#500 #000NDV 0#50NE #000S 1#KM P6SM M1/4SM 1/16SM 1#SM //// CAVOK
R1#/0#00 R2#L/P2000N R0#/M0#00VP6000FT/U R1#/0#00V1#00D R2#/2#00#0 R1#/////
-RA +TSRA VCSH FZFG BLSN RESN RE// // NSW TSSHRA
FEW0#0 BKN0#0CB OVC/// ///0#0 //////TCU VV00# VV/// NSC
1#/0# M1#/M2# 2#/ ///// Q10## A29## Q//// TX2#/201#Z TNM1#/210#Z
NOSIG TEMPO BECMG INTER PROB30 FM1#00 TL1#30 AT1#00 FM201#00 FM4#0000 201#/202# 1#2# AUTO COR
XYZZY 11/2SM 5#0### BLU $
""".split()  # noqa: SIM905
HEADS = ["METAR ZBTJ 201200Z", "TAF ZBTJ 201100Z 2012/2112", "TAF ZBTJ 201100Z 201206"]


def some_groups(dice, count):
    shapes = dice.sample(SHAPES, count)
    return [re.sub("#", lambda _: str(dice.randrange(10)), shape) for shape in shapes]


def outcome(head, groups, now):
    """A report's fields, without the copy of its text, and its warnings."""
    data = parse(f"{head} {' '.join(groups)}=".encode(), now).body_data
    del data["raw_text"]
    return data, " ".join(data.pop("warnings", ())).split()


@pytest.mark.parametrize("head", HEADS)
def test_a_weather_group_is_named_in_a_warning_or_changes_a_field(head, now):
    dice = random.Random(head)
    for count in [*range(1, 13)] * 20 + [len(SHAPES)]:
        groups = some_groups(dice, count)
        for at, group in enumerate(groups):
            # Up to this group only: without it, a later one might take its place.
            fields, named = outcome(head, groups[: at + 1], now)
            assert group in named or fields != outcome(head, groups[:at], now)[0], groups[: at + 1]


@pytest.mark.parametrize("head", HEADS)
def test_no_later_group_wipes_out_an_earlier_one(head, now):
    dice = random.Random(head)
    for count in [*range(2, 13)] * 20:
        groups = list(dict.fromkeys(some_groups(dice, count)))
        whole = outcome(head, groups, now)
        for at, group in enumerate(groups):
            without = outcome(head, groups[:at] + groups[at + 1 :], now)
            assert group in whole[1] or whole != without, (group, groups)


@pytest.mark.parametrize("head", HEADS[:2])
def test_no_letter_of_a_weather_group_is_passed_over(head, now):
    dice = random.Random(head)
    for group in some_groups(dice, len(SHAPES)):
        fields, named = outcome(head, [group], now)
        for letters in re.finditer("NDV|CB|TCU|[A-Z]", group):
            shorter = group[: letters.start()] + group[letters.end() :]
            if group not in named:
                assert fields != outcome(head, [shorter], now)[0], (group, shorter)


NOTAM_FRAMES = [
    "(A0417/25 NOTAMN {} Q) ZBPE/QWULW A) ZBTJ {} D) {} E) {})",
    "03/114 NOTAMR {}\nQ) ZBW/QMXLC\nA) KBTV {}\nE) {}\nF) SFC G) FL100 {}",
    "!BTV 03/114 BTV {} {} {} 2503210100-2503210900 {}",
]
NOTAM_MARKS = ["(", ")", ")\n", "\n", "PART 1 OF 2", "END PART 1 OF 2", "SOURCE:", "CREATED:"]
NOTAM_MARKS += ["SFC", "900FT", *(f"{letter})" for letter in "QABCDEFG")]


@pytest.mark.parametrize("frame", NOTAM_FRAMES)
def test_every_word_of_a_notam_is_in_a_field(frame, now):
    dice = random.Random(frame)
    for _ in range(300):
        words = [f"W{number:02}X" for number in range(8)]
        pieces = words + dice.choices(NOTAM_MARKS, k=8)
        dice.shuffle(pieces)
        text = frame.format(*(" ".join(pieces[at::4]) for at in range(4)))
        fields = json.dumps(parse(text.encode(), now).body_data)
        assert [fields.count(word) for word in words] == [1] * len(words), text
