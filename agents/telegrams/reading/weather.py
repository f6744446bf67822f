"""Reads METAR, SPECI and TAF, alone or gathered in a bulletin."""

import re
from datetime import datetime
from typing import Any

from agents.telegrams.reading.patterns import (
    BULLETIN,
    BULLETIN_MARK,
    DAY_TIME,
    REPORT_TYPE,
    SEQUENCE_NUMBER,
    SHORT_BULLETIN,
    STATION,
    UNTYPED_REPORT,
)
from agents.telegrams.reading.telegram import Unreadable, quote
from agents.telegrams.reading.weather_groups import decode
from agents.telegrams.reading.weather_times import (
    beginning,
    nearest,
    next_time,
    read_old_period,
    read_validity,
    stamp,
)

Report = dict[str, Any]


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


_MODIFIER = r"(?:AMD|COR|RTD|AUTO|CC[A-Z])\b"
_BULLETIN = _compile(rf"({BULLETIN})(?: {BULLETIN_MARK})? ?")
_IRREGULAR_START = _compile(
    rf"(?:(?P<sequence_number>{SEQUENCE_NUMBER}) )?"
    rf"(?:(?P<bulletin>{SHORT_BULLETIN}(?: {BULLETIN_MARK})?) ?)?"
)
_UNTYPED = _compile(rf"{UNTYPED_REPORT}((?:(?!RMK)[^ =]++ ?){{1,8}})")
_BULLETIN_TYPES = {"SA": "METAR", "SP": "SPECI", "FC": "TAF", "FT": "TAF"}
# "METAR FROM ZBAA IS LATE" is a sentence: a report goes on with a time, or ends in "=".
_LOOKS_LIKE_REPORT = _compile(
    rf"(?:{REPORT_TYPE} ){{1,2}}(?:{_MODIFIER} ){{0,2}}"
    rf"(?:{STATION} (?:\d{{4}}|NIL\b)|(?!(?:[A-Z]++ ){{3}})[^=]*+=)"
    rf"|{STATION} \d{{6}}Z (?:{_MODIFIER} )?(?:NIL|\d{{4}}/\d{{4}}|\S{{5,10}}(?:KT|MPS))\b"
)
_NEXT_REPORT = _compile(
    rf"(?<==)|(?<!METAR)(?<!SPECI)(?<!TAF) (?={REPORT_TYPE} (?:{_MODIFIER} )?{STATION} \d{{6}}Z)"
)
_HEAD = _compile(
    rf"(?:(?P<type>{REPORT_TYPE}) ?){{0,2}}(?P<early>(?:{_MODIFIER} ){{0,2}})"
    rf"(?P<station>{STATION}\b)? ?(?:(?P<middle>{_MODIFIER}) )?(?:(?P<time>{DAY_TIME})Z?\b ?)?"
)
# A bulletin's second line: the US weather service's product code, or the reports' type and time.
_SUBHEADING = _compile(
    rf"(?:MTR|TAF)[A-Z0-9]{{3}} |(?:METAR|SPECI) (?P<time>{DAY_TIME})Z? (?={STATION} )"
)
_IS_MODIFIER = _compile(_MODIFIER)
_VALIDITY = _compile(r"(\d\d)(\d\d)/(\d\d)(\d\d)")
_OLD_VALIDITY = _compile(r"(\d\d)(\d\d)()(\d\d)")  # before 2008: one day, two hours
_ANY_VALIDITY = _compile(r"\d{4}/\d{4}|\d{6}")
_CHANGE = _compile(r"TEMPO|BECMG|INTER|PROB(?P<probability>\d\d)|FM(?P<start>(?:\d\d){1,3})Z?")
_OLD_PERIOD = _compile(r"([01]\d|2[0-4])([01]\d|2[0-4])")  # before 2008: two hours, no day
_TREND_TIME = _compile(r"(FM|TL|AT)(\d{4})")
_TREND_TIMES = {"FM": "from", "TL": "until", "AT": "at"}
# Whole miles and their fraction are one group, and so is a warning of wind shear.
_GROUP = _compile(r"\d \d/\d\d?SM\b|WS (?:ALL RWY|R(?:WY)? ?\d\d[LCR]?)\b|[^ ]+")
_LISTS = frozenset(
    {"clouds", "phenomena", "recent_phenomena", "runways", "not_observed"}
    | {"max_temperatures", "min_temperatures"}
)
_MOST_WARNINGS = 20


def read_reports(text: str, received_at: datetime, warnings: list[str]) -> Report | None:
    """Give ``bodyData`` for the text's first report, with any others under ``further_reports``.

    Gives None if the text is not METAR, SPECI or TAF after all.
    """
    text = " ".join(text.upper().split())
    heading: Report = {}
    kind = time = ""
    if bulletin := _BULLETIN.match(text):
        heading["bulletin"] = bulletin[0].strip()
        kind, time = _BULLETIN_TYPES.get(text[:2], ""), bulletin[1][-6:]
        text = text[bulletin.end() :]
        if subheading := _SUBHEADING.match(text):
            heading["bulletin_subheading"] = subheading[0].strip()
            time, text = subheading["time"] or time, text[subheading.end() :]
    if not kind and not _LOOKS_LIKE_REPORT.match(text):
        return None
    return _read_each(text, heading, kind, time, received_at, warnings)


def read_irregular_reports(text: str, received_at: datetime, warnings: list[str]) -> Report | None:
    """Like `read_reports`, for a text that does not begin as the standard has it.

    It may begin with a sequence number, with a heading that lacks its digits, or with a report
    that has neither a type nor a wind.
    """
    text = " ".join(text.upper().split())
    start = _IRREGULAR_START.match(text)
    assert start is not None  # every part of it is optional
    heading = {name: value for name, value in start.groupdict().items() if value}
    text = text[start.end() :]
    if bulletin := heading.get("bulletin"):
        if subheading := _SUBHEADING.match(text):
            heading["bulletin_subheading"], text = subheading[0].strip(), text[subheading.end() :]
        time = (subheading and subheading["time"]) or ""
        return _read_each(text, heading, _BULLETIN_TYPES[bulletin[:2]], time, received_at, warnings)
    if heading:
        report = read_reports(text, received_at, warnings)
        return report and report | heading
    if _is_mostly_weather(text):
        return _read_each(text, {}, "", "", received_at, warnings)
    return None


def _is_mostly_weather(text: str) -> bool:
    """Tells "ZBAA 201200Z 8000 HZ Q1018" from "ZBAA 201200Z RWY 18/36 CLSD"."""
    found = _UNTYPED.match(text)
    # Any four digits read as a visibility, so they are no evidence.
    groups = [group for group in found[1].split() if not group.isdigit()] if found else []
    known = sum(bool(decode(group, forecast=False) or group == "AUTO") for group in groups)
    return known * 2 >= len(groups) > 0


def _read_each(
    text: str,
    heading: Report,
    kind: str,
    bulletin_time: str,
    received_at: datetime,
    warnings: list[str],
) -> Report:
    reports: list[Report] = []
    failures: list[tuple[str, str, str]] = []  # text, reason, type
    for raw in _NEXT_REPORT.split(text):
        if raw.strip(" ="):
            try:
                reports.append(_read_report(raw.strip(), kind, bulletin_time, received_at))
                kind = reports[-1]["type"]  # a bulletin may name the type only once
            except Unreadable as error:
                failures.append((raw.strip(), str(error), error.category))
    if not reports:
        if heading and text.rstrip(" =") in ("NIL", f"{kind} NIL"):
            return {"type": kind, "nil": True, "raw_text": text, **heading}
        if not failures:
            raise _unreadable(kind, "bulletin", "a report", "")
        raise Unreadable(failures[0][1], category=failures[0][2])

    reports += ({"raw_text": raw, "warnings": [reason]} for raw, reason, _ in failures)
    for report in reports:
        warnings += report.get("warnings", ())
    first = reports[0]
    first |= heading
    if len(reports) > 1:
        first["further_reports"] = reports[1:]
    return first


def identify(report: Report) -> tuple[str, str]:
    """The message_id and date_time that go-caatsm gives a report that has no heading."""
    if "issue_time" not in report:
        return "", ""
    digits = re.sub(r"\D", "", report["issue_time"])
    source = report["station"]
    if "further_reports" in report and _BULLETIN.match(report.get("bulletin", "")):
        # Another bulletin may well begin with the same report.
        source = report["bulletin"].replace(" ", "-")
    return f"{source}-{digits}", digits[2:]


def _unreadable(kind: str, part: str, expected: str, found: str) -> Unreadable:
    reason = f"{kind or 'weather'} {part}: expected {expected}; found {quote(found)}"
    return Unreadable(reason, category=kind)


def _read_report(raw: str, kind: str, bulletin_time: str, received_at: datetime) -> Report:
    head = _HEAD.match(raw)
    assert head is not None  # every part of it is optional
    coded, rmk, remarks = (" " + raw[head.end() :].rstrip(" =")).partition(" RMK")
    groups: list[str] = _GROUP.findall(coded)
    first = groups[0] if groups else ""
    validity = _VALIDITY.fullmatch(first)
    kind = head["type"] or kind
    if not kind:
        kind = "TAF" if validity or _OLD_VALIDITY.fullmatch(first) else "METAR"
    if not head["station"]:
        raise _unreadable(kind, "station", "four letters, such as ZBAA", first or head["time"])

    report: Report = {"type": kind, "station": head["station"], "raw_text": raw}
    warnings: list[str] = []
    time = head["time"]
    if time is None:
        if first != "NIL" and not validity and not (bulletin_time and _is_wind(first)):
            raise _unreadable(kind, "issue time", "DDHHMMZ, such as 251200Z", first)
        warnings.append("the issue time is missing")
        time = bulletin_time or (validity and f"{first[:4]}00")
    issued = nearest(received_at, time[:2], time[2:4], time[4:]) if time else None
    if issued:
        report["issue_time"] = stamp(issued)

    modifiers = head["early"].split()
    if head["middle"]:
        modifiers.append(head["middle"])
    while groups and len(modifiers) < 4 and _IS_MODIFIER.fullmatch(groups[0]):
        modifiers.append(groups.pop(0))
    if modifiers:
        report["modifier"] = " ".join(modifiers)
    if groups[-1:] in (["NIL"], ["CNL"]):
        report["nil" if groups.pop() == "NIL" else "cancelled"] = True

    if kind == "TAF":
        if not validity and _is_old_validity(head, groups):
            warnings.append("the issue time is missing")
            groups.insert(0, head["time"])
        _read_forecast(groups, report, issued or received_at, warnings)
    else:
        if issued:
            report["obs_time"] = report["issue_time"]
        _read_observation(groups, report, warnings)
    if rmk:
        report["remarks"] = "RMK" + remarks  # go-caatsm keeps the keyword
    if warnings:
        report["warnings"] = _shortened(warnings)
    return report


def _is_old_validity(head: re.Match[str], groups: list[str]) -> bool:
    """Whether the six digits after the station are the validity of a TAF with no issue time."""
    if not (head["time"] and groups) or head.string.startswith("Z", head.end("time")):
        return False
    hours = _OLD_PERIOD.fullmatch(head["time"][2:])
    return bool(hours) and not any(_ANY_VALIDITY.fullmatch(group) for group in groups[:2])


def _shortened(warnings: list[str]) -> list[str]:
    """The later warnings become one, which still names their groups."""
    if len(warnings) <= _MOST_WARNINGS:
        return warnings
    groups = (warning.rpartition(": ")[2] for warning in warnings[_MOST_WARNINGS:])
    return [*warnings[:_MOST_WARNINGS], f"further groups were not read: {' '.join(groups)}"]


def _is_wind(group: str) -> bool:
    return group.endswith(("KT", "MPS")) or group == "AUTO"


def _read_observation(groups: list[str], report: Report, warnings: list[str]) -> None:
    if not groups and "nil" not in report:
        warnings.append("the report has no observations")
    section = report
    for group in groups:
        if group in ("TEMPO", "BECMG", "INTER"):
            section = {"type": group}
            report.setdefault("trends", []).append(section)
        elif section is not report and (time := _TREND_TIME.fullmatch(group)):
            if _TREND_TIMES[time[1]] in section:
                warnings.append(f"a second time group: {group}")
            section.setdefault(_TREND_TIMES[time[1]], time[2])
        elif group.startswith("WS "):
            report.setdefault("wind_shear_runways", []).append(group[3:])
        else:
            _add_group(group, section, warnings, forecast=False)


def _read_forecast(
    groups: list[str], report: Report, issued: datetime, warnings: list[str]
) -> None:
    span = groups and (_VALIDITY.fullmatch(groups[0]) or _OLD_VALIDITY.fullmatch(groups[0]))
    validity = read_validity(span, issued) if span else {}
    if validity:
        groups = groups[1:]
    elif "nil" not in report:
        warnings.append("validity: expected DDHH/DDHH, such as 2512/2612")
    report |= validity

    period: Report = {"type": "MAIN", **validity}
    periods = [period]
    last_from: Report = {}
    is_old = bool(span and not span[3])
    for group in groups:
        if change := _CHANGE.fullmatch(group):
            if group in ("TEMPO", "INTER") and period.keys() == {"type", "probability"}:
                period["type"] = group
                continue
            period = {"type": group}
            periods.append(period)
            if change["probability"]:
                period |= {"type": "PROB", "probability": int(change["probability"])}
            elif start := change["start"]:
                period["type"] = "FM"
                if len(start) == 6:
                    begins = nearest(issued, start[:2], start[2:4], start[4:])
                else:
                    begins = next_time(beginning(validity, issued), start[:2], start[2:])
                if begins:
                    period["valid_from"] = last_from["valid_to"] = stamp(begins)
                else:
                    warnings.append(f"not a time: {group}")
                if validity:
                    period["valid_to"] = validity["valid_to"]
                last_from = period
        elif (span := _VALIDITY.fullmatch(group)) and (times := read_validity(span, issued)):
            if "valid_from" in period:
                warnings.append(f"a second validity group: {group}")
            else:
                period |= times
        elif (
            "valid_from" not in period
            and period.keys() <= {"type", "probability"}
            and period["type"] != "MAIN"
            # In today's form, whole hundreds are a visibility whose period was left out.
            and (is_old or not group.endswith("00"))
            and (hours := _OLD_PERIOD.fullmatch(group))
        ):
            period |= read_old_period(hours, beginning(validity, issued))
        else:
            # The extremes of temperature belong to the whole forecast, wherever they stand.
            owner = report if group.startswith(("TX", "TN")) else period
            _add_group(group, owner, warnings, forecast=True)
    report["periods"] = periods if groups else []


def _add_group(group: str, section: Report, warnings: list[str], *, forecast: bool) -> None:
    elements = decode(group, forecast=forecast)
    if elements is None:
        warnings.append(f"unrecognized token: {group[:40]}")
        return
    for name, shared in elements:
        value = dict(shared) if isinstance(shared, dict) else shared
        if name in _LISTS:
            section.setdefault(name, []).append(value)
        elif name == "wind_range":
            if "variable_from" in section.setdefault("wind", {}):
                warnings.append(f"a second wind group: {group}")
            else:
                section["wind"] |= value
        elif name not in section:
            section[name] = value
        elif name == "visibility" and "direction" in value and _is_plain_metres(section[name]):
            # go-caatsm reports the lowest visibility in place of the prevailing one.
            section[name] = value | {"prevailing_distance": section[name]["distance"]}
        elif name == "altimeter" and "second_altimeter" not in section:
            section["second_altimeter"] = value  # some stations give it in both units
        else:
            warnings.append(f"a second {name} group: {group}")


def _is_plain_metres(visibility: Report) -> bool:
    return visibility["unit"] == "M" and visibility.keys() == {"distance", "unit"}
