"""Invented but realistic telegrams in CAAC envelopes, for the demo, fault runs and benchmarks."""

from datetime import datetime
from string import ascii_uppercase

_AIRLINES = ("CCA", "CES", "CSN", "CHH", "CSZ", "CXA", "CSC", "GCR")
_AERODROMES = ("ZBAA", "ZBTJ", "ZSPD", "ZSSS", "ZGGG", "ZGSZ", "ZUUU", "ZLXY", "ZYTX", "ZHHH")
_AIRCRAFT = ("A320/M", "A321/M", "B738/M", "A333/H", "B789/H", "C919/M")
_ROUTES = (
    "K0850S0950 ELKUR W40 YQG W142 DALIM A593 VMB",
    "K0830S0890 OMDEK W37 HOK A461 LIG R473 BEMAG",
    "N0460F330 DCT LADIX B339 ASILA/K0840S1010 W28 ISGOD",
)
_WEATHER = ("CAVOK", "9999 FEW030", "6000 -RA BKN012 OVC030", "3000 BR SCT008", "8000 NSC")

_FPL = (
    "(FPL-{flight}-IS\r\n-{aircraft}-SDE2E3FGHIRWY/LB1\r\n-{origin}{time}\r\n-{route}\r\n"
    "-{destination}0{hours}{minutes:02} {alternate}\r\n"
    "-PBN/A1B1C1D1O1S2 DOF/{date} REG/B{squawk} SEL/ADHK RMK/TCAS EQUIPPED)"
)
_DEP = "(DEP-{flight}/A{squawk}-{origin}{time}-{destination}-DOF/{date})"
_ARR = "(ARR-{flight}/A{squawk}-{origin}-{destination}{time})"
_DLA = "(DLA-{flight}-{origin}{time}-{destination}-DOF/{date})"
_CNL = "(CNL-{flight}-{origin}{time}-{destination}-DOF/{date})"
_CHG = "(CHG-{flight}-{origin}{time}-{destination}-DOF/{date}-9/{aircraft})"
_EST = "(EST-{flight}/A{squawk}-{origin}-DALIM/{time}S0950-{destination})"
_METAR = (
    "METAR {origin} {day}{time}Z {wind:02}00{hours}MPS {weather} 1{hours}/08 Q101{hours} NOSIG="
)
_TAF = (
    "TAF {origin} {day}{time}Z {day}00/{day}24 {wind:02}00{hours}MPS {weather}\r\n"
    "TEMPO {day}12/{day}16 2000 TSRA SCT020CB="
)
_ATS_MIX = (*[_FPL] * 4, *[_DEP] * 5, *[_ARR] * 5, _DLA, _CNL, _CHG, _EST)
_MIX = (*_ATS_MIX, *_ATS_MIX, _METAR, _METAR, _METAR, _TAF)

# Letters that could spell a signal are left out.
_LETTERS = ascii_uppercase.replace("N", "").replace("Z", "")
_CHANNELS = len(_LETTERS) ** 3
_FIRST_CHANNEL = _LETTERS.index("T") * len(_LETTERS) ** 2


def heading_id(number: int) -> str:
    """The message_id of telegram ``number``, distinct for the first 138 million."""
    channel, sequence = divmod(number, 10_000)
    rest, third = divmod((channel + _FIRST_CHANNEL) % _CHANNELS, len(_LETTERS))
    first, second = divmod(rest, len(_LETTERS))
    return f"{_LETTERS[first]}{_LETTERS[second]}{_LETTERS[third]}{sequence:04}"


def telegram(number: int, *, when: datetime, flight: str | None = None) -> bytes:
    """Telegram ``number``, sent at ``when``: nine in ten are ATS messages, the rest weather.

    Given a ``flight``, it is always an ATS message, with that callsign.
    """
    # A multiplicative hash: as repeatable as a seeded generator, and much quicker to start.
    dice = (number + 1) * 0x9E3779B97F4A7C15 % 2**64 >> 8
    mix = _ATS_MIX if flight else _MIX
    template = mix[(dice >> 40) % len(mix)]
    place = dice >> 8
    origin = _AERODROMES[place % 10]
    day, time = f"{when.day:02}", f"{when.hour:02}{when.minute:02}"
    text = template.format(
        flight=flight or f"{_AIRLINES[dice % 8]}{1000 + (dice >> 16) % 9000}",
        squawk=f"{(dice >> 20) % 0o7000:04o}",
        aircraft=_AIRCRAFT[(dice >> 3) % 6],
        origin=origin,
        destination=_AERODROMES[(place + 1 + dice % 4) % 10],
        alternate=_AERODROMES[(place + 5) % 10],
        route=_ROUTES[dice % 3],
        date=f"{when.year % 100:02}{when.month:02}{day}",
        day=day,
        time=time,
        hours=1 + (dice >> 5) % 4,
        minutes=dice % 60,
        wind=1 + dice % 36,
        weather=_WEATHER[(dice >> 12) % 5],
    )
    priority, office = ("FF", "ZPZX") if text[0] == "(" else ("GG", "YMYX")
    return (
        f"ZCZC {heading_id(number)} {day}{time}\r\n{priority} ZBTJ{office}\r\n"
        f"{day}{time} {origin}{office}\r\n{text}\r\nNNNN\r\n"
    ).encode()
