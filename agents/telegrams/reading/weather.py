"""Reads METAR, SPECI and TAF, alone or gathered in a bulletin."""

import re
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from typing import Any

from agents.telegrams.reading.patterns import BULLETIN, DAY_TIME, REPORT_TYPE, STATION
from agents.telegrams.reading.telegram import Unreadable, quote
from agents.telegrams.reading.weather_groups import decode

Report = dict[str, Any]


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


_MODIFIER = r"(?:AMD|COR|RTD|AUTO|CC[A-Z])\b"
_BULLETIN = _compile(rf"({BULLETIN})(?: ((?:RR|CC|AA)[A-Z]|P[A-Z]{{2}}|COR|AMD|RTD)\b)? ?")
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
    rf"(?:(?P<type>{REPORT_TYPE}) ?){{0,2}}(?:(?P<early>{_MODIFIER}) ){{0,2}}"
    rf"(?P<station>{STATION}\b)? ?(?:(?P<middle>{_MODIFIER}) )?(?:(?P<time>{DAY_TIME})Z?\b ?)?"
)
_COLLECTIVE_LEAD = _compile(
    rf"(?:MTR|TAF)[A-Z0-9]{{3}} |(?:METAR|SPECI) (?P<time>{DAY_TIME})Z? (?={STATION} )"
)
_IS_MODIFIER = _compile(_MODIFIER)
_VALIDITY = _compile(r"(\d\d)(\d\d)/(\d\d)(\d\d)")
_OLD_VALIDITY = _compile(r"(\d\d)(\d\d)()(\d\d)")  # before 2008: one day, two hours
_CHANGE = _compile(r"TEMPO|BECMG|INTER|PROB(?P<probability>\d\d)|FM(?P<start>\d{6})Z?")
_TREND_TIME = _compile(r"(FM|TL|AT)(\d{4})")
_TREND_TIMES = {"FM": "from", "TL": "until", "AT": "at"}
# Whole miles and their fraction are one group, and so is a warning of wind shear.
_GROUP = _compile(r"\d \d/\d\d?SM\b|WS (?:ALL RWY|R(?:WY)? ?\d\d[LCR]?)\b|[^ ]+")
_LISTS = frozenset(
    {"clouds", "phenomena", "recent_phenomena", "runways", "max_temperatures", "min_temperatures"}
)
_MOST_WARNINGS = 20


def read_reports(text: str, received_at: datetime, warnings: list[str]) -> Report | None:
    """Give ``bodyData`` for the text's first report, with any others under ``further_reports``.

    Gives None if the text is not METAR, SPECI or TAF after all.
    """
    text = " ".join(text.upper().split())
    kind = bulletin_time = ""
    if bulletin := _BULLETIN.match(text):
        kind, bulletin_time = _BULLETIN_TYPES.get(text[:2], ""), bulletin[1][-6:]
        text = text[bulletin.end() :]
        if lead := _COLLECTIVE_LEAD.match(text):
            bulletin_time, text = lead["time"] or bulletin_time, text[lead.end() :]
    if not kind and not _LOOKS_LIKE_REPORT.match(text):
        return None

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
        if bulletin and text.rstrip(" =") in ("NIL", f"{kind} NIL"):
            return {"type": kind, "nil": True, "raw_text": text, "bulletin": bulletin[0].strip()}
        if not failures:
            raise _unreadable(kind, "bulletin", "a report", "")
        raise Unreadable(failures[0][1], category=failures[0][2])

    reports += ({"raw_text": raw, "warnings": [reason]} for raw, reason, _ in failures)
    for report in reports:
        warnings += report.get("warnings", ())
    first = reports[0]
    if bulletin:
        first["bulletin"] = bulletin[0].strip()
    if len(reports) > 1:
        first["further_reports"] = reports[1:]
    return first


def identify(report: Report) -> tuple[str, str]:
    """The message_id and date_time that go-caatsm gives a report that has no heading."""
    if "issue_time" not in report:
        return "", ""
    digits = re.sub(r"\D", "", report["issue_time"])
    source = report["station"]
    if "further_reports" in report and "bulletin" in report:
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
    kind = head["type"] or kind or ("TAF" if validity else "METAR")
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
    issued = _nearest(received_at, time[:2], time[2:4], time[4:]) if time else None
    if issued:
        report["issue_time"] = _stamp(issued)

    modifiers = [word for word in (head["early"], head["middle"]) if word]
    while groups and len(modifiers) < 4 and _IS_MODIFIER.fullmatch(groups[0]):
        modifiers.append(groups.pop(0))
    if modifiers:
        report["modifier"] = " ".join(modifiers)
    if groups[-1:] in (["NIL"], ["CNL"]):
        report["nil" if groups.pop() == "NIL" else "cancelled"] = True

    if kind == "TAF":
        _read_forecast(groups, report, issued or received_at, warnings)
    else:
        if issued:
            report["obs_time"] = report["issue_time"]
        _read_observation(groups, report, warnings)
    if rmk:
        report["remarks"] = "RMK" + remarks  # go-caatsm keeps the keyword
    if warnings:
        report["warnings"] = warnings[:_MOST_WARNINGS]
    return report


def _is_wind(group: str) -> bool:
    return group.endswith(("KT", "MPS")) or group == "AUTO"


def _read_observation(groups: list[str], report: Report, warnings: list[str]) -> None:
    if not groups and "nil" not in report:
        warnings.append("the report has no observations")
    section = report
    for group in groups:
        if group in ("TEMPO", "BECMG"):
            section = {"type": group}
            report.setdefault("trends", []).append(section)
        elif section is not report and (time := _TREND_TIME.fullmatch(group)):
            section[_TREND_TIMES[time[1]]] = time[2]
        elif group.startswith("WS "):
            report.setdefault("wind_shear_runways", []).append(group[3:])
        else:
            _add_group(group, section, warnings, forecast=False)


def _read_forecast(
    groups: list[str], report: Report, issued: datetime, warnings: list[str]
) -> None:
    span = groups and (_VALIDITY.fullmatch(groups[0]) or _OLD_VALIDITY.fullmatch(groups[0]))
    validity = _read_validity(span, issued) if span else {}
    if validity:
        groups = groups[1:]
    elif "nil" not in report:
        warnings.append("validity: expected DDHH/DDHH, such as 2512/2612")
    report |= validity

    period: Report = {"type": "MAIN", **validity}
    periods = [period]
    last_from: Report = {}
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
                if begins := _nearest(issued, start[:2], start[2:4], start[4:]):
                    period["valid_from"] = last_from["valid_to"] = _stamp(begins)
                if validity:
                    period["valid_to"] = validity["valid_to"]
                last_from = period
        elif (span := _VALIDITY.fullmatch(group)) and (times := _read_validity(span, issued)):
            period |= times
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
            section.setdefault("wind", {}).update(value)
        elif name not in section:
            section[name] = value
        elif name == "visibility" and "direction" in value:
            # go-caatsm reports the lowest visibility in place of the prevailing one.
            prevailing = section[name].get("prevailing_distance", section[name]["distance"])
            section[name] = value | {"prevailing_distance": prevailing}
        elif name != "altimeter":  # some stations give it in both units
            warnings.append(f"a second {name} group: {group}")


def _read_validity(span: re.Match[str], issued: datetime) -> dict[str, str]:
    first_day, first_hour, last_day, last_hour = span.groups()
    start = _nearest(issued, first_day, first_hour)
    end = start and _nearest(start, last_day or first_day, last_hour)
    if start is None or end is None:
        return {}
    if not last_day and end <= start:
        end += timedelta(days=1)
    return {"valid_from": _stamp(start), "valid_to": _stamp(end)}


def _nearest(reference: datetime, day: str, hour: str, minute: str = "00") -> datetime | None:
    """The moment with this day and time that is closest to the reference, in whichever month."""
    days, hours, minutes = int(day), int(hour), int(minute)
    if not 1 <= days <= 31 or hours > 24 or minutes > 59:
        return None
    offset = timedelta(days - 1, hours * 3600 + minutes * 60)
    if abs(days - reference.day) < 12 and days <= 28:
        return datetime(reference.year, reference.month, 1, tzinfo=UTC) + offset
    months = (divmod(reference.year * 12 + reference.month - 1 + step, 12) for step in (-1, 0, 1))
    candidates = (
        datetime(year, month + 1, 1, tzinfo=UTC) + offset
        for year, month in months
        if days <= monthrange(year, month + 1)[1]
    )
    return min(candidates, key=lambda moment: abs(moment - reference))


def _stamp(moment: datetime) -> str:
    return moment.isoformat()[:19] + "Z"
