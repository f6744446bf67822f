"""Reads NOTAMs: ICAO's form with its lettered items, and the US domestic form."""

import re
from itertools import pairwise
from typing import Any

from agents.telegrams.reading.patterns import DOMESTIC_NOTAM, NOTAM_HEAD, NOTAM_NUMBER, Q_LINE
from agents.telegrams.reading.telegram import quote

Notam = dict[str, Any]


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.IGNORECASE)


_START = _compile(
    rf"\n(?={NOTAM_HEAD}(?: {NOTAM_NUMBER})?\s?[QA]\)|{DOMESTIC_NOTAM}|(?P<q_line>{Q_LINE}))"
)
_HEAD = _compile(
    rf"(?:(?P<notam_number>{NOTAM_NUMBER}|\S++) )?NOTAM(?P<notam_type>[NRC])\b"
    rf"(?: (?P<referenced_notam>{NOTAM_NUMBER}))?"
)
_NUMBER_ALONE = _compile(rf"(?P<notam_number>{NOTAM_NUMBER})")
_DOMESTIC = _compile(
    rf"!(?P<accountability>\S++) (?P<notam_number>{NOTAM_NUMBER})"
    rf"(?: \((?P<cross_reference>[A-Z]{{4}} {NOTAM_NUMBER})\))?"
    r"(?: (?!PART )(?P<location>[A-Z0-9]{2,5})(?= ))?"
)
_DOMESTIC_VALIDITY = _compile(
    r"\b(?P<valid_from>\d{10}) ?- ?(?P<valid_to>\d{10}(?: ?EST)?|PERM)\b\.?"
)

_PART = r"PART (?P<part>\d{1,3})(?: OF (?P<parts>\d{1,3}))?\b"
# Within a sentence, "PART 139" is a regulation. Only "OF" or "END" shows a marker.
_OPENING_PART = _compile(rf"(?=PART \d++ OF \d){_PART}")
# What distributors append.
_FOOTER = _compile(
    rf"\s(?=[/ECS])(?:/{{0,2}}END (?:OF )?{_PART}/{{0,2}}\s?)?"
    r"(?:CREATED: ?(?P<created>\d[\w ,:/.-]{5,30}?)\s?)?(?:SOURCE: ?(?P<source>[A-Z]{4,8}))?$"
)
_LONGEST_FOOTER = 100

# Patterns that begin at a bracket and look back are searched several times faster.
_BRACKET = re.compile(r"[()](?:(?<=(?<![^ ])(?P<letter>[QA-Eqa-e])\)))?")
_ITEMS = {
    "Q": "qualifiers",
    "A": "location",
    "B": "valid_from",
    "C": "valid_to",
    "D": "schedule",
    "E": "text",
}
_ORDER = "".join(_ITEMS)
_LIMIT_WORD = (
    r"(?:SFC|SURFACE|GND|GROUND|SEA|LEVEL|UNL(?:IMITED|TD)?|ABV|ABOVE|ALT|FL|F|FT|FEET|K?M"
    r"|MET(?:ER|RE)S|A?MSL|AGL|ASFC|STD|QNH|\d[\d,.]{0,9}+)"
)
_LIMIT = rf"{_LIMIT_WORD}(?:[ /]?{_LIMIT_WORD}){{0,4}}\.?(?![^ ])"
_BOTH_LIMITS = _compile(
    rf"\)(?<=(?<![^ ])F\)) ?(?P<lower_limit>{_LIMIT})"
    rf" G\) ?(?P<upper_limit>{_LIMIT}|[^()]{{1,40}}$)"
)
_LAST_LIMITS = (
    _compile(r"\)(?<= F\)) ?(?P<lower_limit>[^()]{1,40}) G\) ?(?P<upper_limit>[^()]{1,40})$"),
    _compile(rf"\)(?<= F\)) ?(?P<lower_limit>{_LIMIT})$"),
    _compile(rf"\)(?<= G\)) ?(?P<upper_limit>{_LIMIT})$"),
)


def read_notams(text: str, warnings: list[str]) -> Notam:
    """Give ``bodyData`` for the text's first NOTAM, with any others under ``further_notams``."""
    starts = [0]
    checked = 0
    for start in _START.finditer(text):
        # A Q line that follows a head, with no item between, is that head's own.
        if not start["q_line"] or ")" in text[checked : start.start()]:
            starts.append(start.end())
        checked = start.end()
    if len(starts) == 1:
        return _read_notam(text, warnings)
    first, *further = (
        _read_notam(text[start:end].strip(), warnings)
        for start, end in pairwise([*starts, len(text)])
    )
    return first | {"further_notams": further}


def _read_notam(text: str, warnings: list[str]) -> Notam:
    notam: Notam = {"category": "NOTAM"}
    text = _without_footer(text, notam)
    if text.startswith("("):
        text = _without_footer(_within_brackets(text, notam, warnings), notam)
    text = " ".join(text.split())
    if domestic := _DOMESTIC.match(text):
        notam |= _values(domestic)
        _read_domestic(text[domestic.end() :].strip(), notam, warnings)
    else:
        if head := _HEAD.match(text) or _NUMBER_ALONE.match(text):
            notam |= {name: value.upper() for name, value in _values(head).items()}
        _read_items(text[head.end() if head else 0 :].strip(), notam, warnings)
    return notam


def _values(found: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in found.groupdict().items() if value}


def _without_footer(text: str, notam: Notam) -> str:
    end = text[-_LONGEST_FOOTER:]
    if (":" in end or "PART" in end.upper()) and (footer := _FOOTER.search(end)):
        notam |= _values(footer)
        return text.removesuffix(footer[0])
    return text


def _within_brackets(text: str, notam: Notam, warnings: list[str]) -> str:
    if text.endswith(")"):
        return text[1:-1].strip()
    inside, closed, after = text[1:].rpartition(")\n")
    last_line = inside.rpartition("\n")[2]
    # The bracket may instead close an aside, or follow the letter of an item or of a list.
    if not closed or last_line.rfind("(") > last_line.rfind(")") or last_line[-2:-1] in " ":
        return text[1:].strip()
    _keep_unread(" ".join(after.split()), notam, warnings)
    return inside.strip()


def _keep_unread(text: str, notam: Notam, warnings: list[str]) -> None:
    if text := text.strip():
        notam["unread"] = f"{notam.get('unread', '')} {text}".lstrip()
        warnings.append(f"text outside the NOTAM's items: {quote(text)}")


def _without_part(text: str, marker: re.Match[str] | None, notam: Notam) -> str:
    if marker is None:
        return text
    notam |= _values(marker)
    return f"{text[: marker.start()]}{text[marker.end() :].lstrip()}".strip()


def _read_domestic(text: str, notam: Notam, warnings: list[str]) -> None:
    text = _without_part(text, _OPENING_PART.match(text), notam)
    if validities := list(_DOMESTIC_VALIDITY.finditer(text)):
        last = validities[-1]
        notam |= _values(last)
        if last.end() == len(text):
            text = text[: last.start()].rstrip()
    else:
        warnings.append("validity: expected YYMMDDHHMM-YYMMDDHHMM after the text")
    notam["text"] = text


def _read_items(text: str, notam: Notam, warnings: list[str]) -> None:
    items = {"text": text}
    if starts := _find_items(text):
        items = {"unread": text[: starts[0]]}
        for start, end in pairwise([*starts, len(text)]):
            name = _ITEMS[text[start].upper()]
            items[name] = text[start + 2 : end].strip()
        items[name] = _without_limits(items[name], notam, warnings)
    if "PART " in text.upper():
        for name, value in items.items():
            marker = _OPENING_PART.match(value) if name == "text" else _OPENING_PART.search(value)
            items[name] = _without_part(value, marker, notam)
    _keep_unread(items.pop("unread", ""), notam, warnings)
    notam |= items


def _find_items(text: str) -> list[int]:
    """Where the items' letters up to E stand. They come in order, and one in brackets is text."""
    starts: list[int] = []
    place, depth = -1, 0
    for bracket in _BRACKET.finditer(text):
        letter = bracket[1]
        if letter is None:
            depth = depth + 1 if bracket[0] == "(" else max(0, depth - 1)
        # The last E counts in any case, since a bracket before it may never have been closed.
        elif depth and (letter not in "Ee" or _has_item_e(text, bracket.end())):
            depth -= 1
        elif (own_place := _ORDER.index(letter.upper())) > place:
            starts.append(bracket.start(1))
            place = own_place
            if letter in "Ee":
                break
    return starts


def _has_item_e(text: str, start: int) -> bool:
    return any(bracket[1] in ("E", "e") for bracket in _BRACKET.finditer(text, start))


def _without_limits(text: str, notam: Notam, warnings: list[str]) -> str:
    """Items F and G follow free text, which may itself hold "F)" and "G)".

    A pair that gives heights is sure. Anything less counts only at the very end, and not where it
    closes a bracket or goes on with a lettered list.
    """
    if pairs := list(_BOTH_LIMITS.finditer(text)):
        limits: re.Match[str] | None = pairs[-1]
    else:
        limits = next(filter(None, (last.search(text) for last in _LAST_LIMITS)), None)
    if limits is None or (not pairs and _is_left_open(text[: limits.start()])):
        return text
    notam |= _values(limits)
    _keep_unread(text[limits.end() :], notam, warnings)
    return text[: limits.start() - 1].rstrip()


def _is_left_open(text: str) -> bool:
    return text.rfind("(") > text.rfind(")") or _has_item_e(text, 0)
