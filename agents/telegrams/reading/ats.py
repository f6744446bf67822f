"""Reads an ATS message by walking its type's layout."""

import re
from functools import cache

from agents.telegrams.reading.ats_fields import (
    AMENDMENT,
    ARRIVAL,
    CAATSM_NAMES,
    LAYOUTS,
    OTHER,
    OTHER_KEYWORDS,
    SUPPLEMENTARY,
    SUPPLEMENTARY_KEYWORDS,
    Field,
    Layout,
    Need,
)
from agents.telegrams.reading.telegram import Unreadable, quote

_BRACKET = re.compile(r"[()]")
_OTHER_KEYWORD = re.compile(r" ([A-Za-z]{3,8}+\d?)/")
_SUPPLEMENTARY_KEYWORD = re.compile(r" ([A-Z])/")
_NEXT_AMENDMENT = re.compile(r"-(?= ?(?:[3-9]|0[3-9]|1[03-9]) ?/)")
# In these an unknown word before a slash is part of the value: RMK/TCAS AND/OR ACAS.
_PROSE = frozenset({"remarks", "reroute_information", "operator", "supplementary_remarks"})


def read_message(text: str, warnings: list[str]) -> dict[str, str]:
    """Give ``bodyData`` for a text that begins with a bracket and a known type."""
    text = " ".join(text.split())
    if not text[:5].isupper():
        text = text.upper()
    end = _closing_bracket(text)
    pieces = text[1:end].strip().split("-")
    category = pieces[0][:3]
    data = {"category": category}

    if not (text.isascii() and text == text.upper() and _read_flawless(pieces, data)):
        _read_fields(category, pieces, data, warnings, closed=end < len(text))
    if end == len(text):
        warnings.append("the closing bracket is missing, so the last field may be cut short")
    elif end < len(text) - 1:
        warnings.append(f"text after the closing bracket: {quote(text[end + 1 :].strip())}")

    for caatsm_name, name in CAATSM_NAMES[category].items():
        if name in data:
            data[caatsm_name] = data[name]
    if category == "FPL":
        elapsed = data.get("total_elapsed_time", "")
        data["destination_and_total_time"] = data["destination_airport"] + elapsed
    elif category == "ARR":
        data.setdefault("departure_time", "")  # go-caatsm never leaves this key out
    return data


def _closing_bracket(text: str) -> int:
    """Where the message ends, given that remarks may hold brackets; its length if nowhere."""
    if text.find("(", 1) > 0:
        depth = 0
        for bracket in _BRACKET.finditer(text):
            depth += 1 if bracket[0] == "(" else -1
            if depth == 0:
                return bracket.start()
        return len(text) - text.endswith(")")
    end = text.rfind(")")
    return end if end > 0 else len(text)


@cache
def _flawless(category: str) -> re.Pattern[str]:
    """A type's fields after field 3, each on its own line and as the standard allows it."""
    lines = []
    for field, need in LAYOUTS[category][1:]:
        name = "other_info" if field is OTHER else field.whole
        line = f"(?P<{name}>{field.pattern})" if name else f"(?:{field.pattern})"
        line = rf"\n(?=(?:{field.standard or '.+'})$){line}$"
        lines.append(f"(?:{line})?" if need is Need.OPTIONAL else line)
    return re.compile(category + "".join(lines), re.ASCII | re.MULTILINE)


def _read_flawless(pieces: list[str], data: dict[str, str]) -> bool:
    """A shortcut for a message with no fault. `_read_fields` gives the same result, slower."""
    match = _flawless(data["category"]).fullmatch("\n".join(map(str.strip, pieces)))
    if match is None:
        return False
    for name, value in match.groupdict().items():
        if value:
            data[name] = value
    if "other_info" in data:
        _read_groups(OTHER, data.pop("other_info"), data)
    for field in (SUPPLEMENTARY, AMENDMENT):
        if field.whole in data:
            _read_groups(field, data[field.whole], data)
    return True


def _read_fields(
    category: str, pieces: list[str], data: dict[str, str], warnings: list[str], *, closed: bool
) -> None:
    layout = LAYOUTS[category]
    count = len(pieces)
    at = start = int(pieces[0] == category)  # field 3 is seldom more than the type
    for index, (field, need) in enumerate(layout[start:], start + 1):
        text = pieces[at].strip().upper() if at < count else ""
        match = field.reads.fullmatch(text)
        end = at + 1

        if match is None:
            if need is Need.OPTIONAL:
                continue
            # Without a closing bracket, fields that run out show a message cut off in transit.
            if need is Need.ESSENTIAL or (end >= count and not closed and field.number < 18):
                raise Unreadable(f"{category} {_complaint(field, text)}", category=category)
            if at == count or _is_next(text, layout[index:]):
                warnings.append(_complaint(field, ""))
                continue
            warnings.append(_complaint(field, text))
        elif field.number == 16 and need is Need.OPTIONAL and not _is_diverted(pieces, end):
            continue

        if field.free_text:
            if end < count and text != "0":
                end = _end_of_free_text(pieces, end, layout[index:], field)
            if end > at + 1 or field.number >= 18:
                text = "-".join(pieces[at:end]).strip()  # in the case that it was written in
                match = field.reads.fullmatch(text)
        at = end

        if text and (key := field.whole or (match is None and field.unread)):
            data[key] = text
        if match is None:
            continue
        if field.allows is not None and not field.allows.fullmatch(text):
            warnings.append(_complaint(field, text))
        if match.lastindex:
            for name, value in match.groupdict().items():
                if value:
                    data[name] = value
        else:
            _read_groups(field, text, data)

    if at < count:
        rest = "-".join(pieces[at:]).strip()
        warnings.append(f"more fields than {category} has: {quote(rest)}")


def _is_diverted(pieces: list[str], at: int) -> bool:
    """Fields 16 and 17 look alike, and only the ARR of a diverted flight has both."""
    return at < len(pieces) and bool(ARRIVAL.reads.fullmatch(pieces[at].strip().upper()))


def _complaint(field: Field, found: str) -> str:
    return f"{field}: expected {field.expected}; found {quote(found)}"


def _is_next(piece: str, later: Layout) -> bool:
    """Whether a piece reads as the first of the later fields."""
    return bool(later and later[0][0].reads.fullmatch(piece.strip().upper()))


def _end_of_free_text(pieces: list[str], start: int, later: Layout, current: Field) -> int:
    """The index of the first piece that is not part of the current field's text."""
    for end in range(start, len(pieces)):
        # Any word reads as a callsign, so after field 5 it takes the flight rules to be sure.
        if _is_next(pieces[end], later) and (
            current.number != 5 or _is_next("".join(pieces[end + 1 : end + 2]), later[1:])
        ):
            return end
    # If a field that must follow is nowhere, let it complain about the very next piece.
    return len(pieces) if current.number >= 18 else start


def _read_groups(field: Field, text: str, data: dict[str, str]) -> None:
    """Give each group of fields 18, 19 and 22 a key of its own."""
    if field is OTHER and text != "0":
        data["other_info"] = text
        _read_keywords(_OTHER_KEYWORD.split(" " + text), OTHER_KEYWORDS, data)
    elif field is SUPPLEMENTARY:
        _read_keywords(_SUPPLEMENTARY_KEYWORD.split(" " + text), SUPPLEMENTARY_KEYWORDS, data)
    elif field is AMENDMENT:
        for amendment in _NEXT_AMENDMENT.split(text):
            number, _, content = amendment.partition("/")
            name = f"amended_field_{int(number)}"
            data[name] = f"{data.get(name, '')} {content.strip()}".strip()


def _read_keywords(parts: list[str], names: dict[str, str], data: dict[str, str]) -> None:
    """``parts`` is whatever precedes the first keyword, then keywords and values by turns."""
    name = None
    for at in range(1, len(parts), 2):
        keyword, value = parts[at], parts[at + 1].strip()
        known = names.get(keyword.upper())
        if known is None and name in _PROSE:
            value = f"{keyword}/{value}"
        else:
            name = known
        if name and value:
            data[name] = f"{data[name]} {value}" if name in data else value
