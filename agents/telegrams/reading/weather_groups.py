"""Decodes single groups of a weather report into go-caatsm's shapes.

metar-taf-parser-mivek is asked about one group at a time. Given a whole report it passes over
groups that it does not know in silence, and gives up on all of them when one is malformed.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

Element = tuple[str, Any]
"""A key of ``bodyData`` and its value. Callers must copy a value before they change it."""

# The library reads 270105KT as 10 knots, and KMH as knots.
_WIND = re.compile(r"(VRB|[0-3]\d\d|///)P?(\d{2,3})(?:GP?(\d{2,3}))?(KT|MPS|KMH)?", re.ASCII)
_WIND_RANGE = re.compile(r"(\d{3})V(\d{3})", re.ASCII)
# It would round these to whole hectopascals.
_INCHES = re.compile(r"A(\d{4})", re.ASCII)
_TEMPERATURE_ALONE = re.compile(r"(M?\d\d)/(?://|XX)?", re.ASCII)
_EXTREME = re.compile(r"T([XN])(M?\d\d)/(\d{2,4})Z", re.ASCII)
_NOT_OBSERVED = re.compile(r"(?:[QA]|RE|VV)?/++(?:KT|MPS|SM)?")
_CLOUD_OF_UNKNOWN_AMOUNT = re.compile(r"///(?:(\d{3})|///)?(?:(CB|TCU)|///)?", re.ASCII)
_FLAGS = {"NOSIG": "no_significant_change", "NSW": "no_significant_weather", "CAVOK": "cavok"}
_NO_CLOUD = frozenset({"SKC", "CLR", "NSC", "NCD"})
_LONGEST_GROUP = 24


def decode(group: str, *, forecast: bool) -> tuple[Element, ...] | None:
    """The elements that a group reports, or None if it is not understood."""
    if len(group) > _LONGEST_GROUP or not group.isascii():
        return None
    return _decode(group, forecast)


@lru_cache(maxsize=8192)  # the same few thousand groups make up nearly all reports
def _decode(group: str, forecast: bool) -> tuple[Element, ...] | None:
    if group in _FLAGS:
        return ((_FLAGS[group], True),)
    if group in _NO_CLOUD:
        return (("sky", group),)
    if _NOT_OBSERVED.fullmatch(group):
        return ()
    # Without a unit, a forecast's six digits are icing or turbulence, and are not decoded.
    if (wind := _WIND.fullmatch(group)) and (wind[4] or len(group) == 5):
        return (("wind", _wind(*wind.groups())),)
    if extremes := _WIND_RANGE.fullmatch(group):
        low, high = map(int, extremes.groups())
        return (("wind_range", {"variable": True, "variable_from": low, "variable_to": high}),)
    if inches := _INCHES.fullmatch(group):
        return (("altimeter", {"value": int(inches[1]) / 100, "unit": "A"}),)
    if alone := _TEMPERATURE_ALONE.fullmatch(group):
        return (("temperature", _celsius(alone[1])),)
    if forecast and (extreme := _EXTREME.fullmatch(group)):
        name = "max_temperatures" if extreme[1] == "X" else "min_temperatures"
        return ((name, _celsius(extreme[2]) | {"day_and_hour": extreme[3]}),)
    if cloud := _CLOUD_OF_UNKNOWN_AMOUNT.fullmatch(group):
        altitude = cloud[1] and int(cloud[1]) * 100
        return (("clouds", _present(type="///", altitude=altitude, modifier=cloud[2])),)
    if group == "VCSH":  # the library wants showers of something
        return (("phenomena", {"intensity": "VC", "descriptor": "SH", "weather": ""}),)
    try:
        return tuple(_elements(group, _library()(group))) or None
    except Exception:  # it has no error type of its own for a malformed group
        return None


@cache
def _library() -> Callable[[str], Any]:
    # Imported on first use, since that takes 30 ms and many feeds carry no weather.
    from metar_taf_parser.command.metar import CommandSupplier
    from metar_taf_parser.model.model import Metar
    from metar_taf_parser.parser.parser import MetarParser

    parser, commands = MetarParser(), CommandSupplier()

    def parse(group: str) -> Any:
        report = Metar()
        if not parser.general_parse(report, group) and (command := commands.get(group)):
            command.execute(report, group)
        return report

    return parse


def _elements(group: str, report: Any) -> list[Element]:
    found: list[Element] = []
    if report.visibility:
        found.append(("visibility", _visibility(group, report.visibility)))
    if report.vertical_visibility is not None:
        found.append(("clouds", {"type": "VV", "altitude": report.vertical_visibility}))
    for cloud in report.clouds:
        modifier = cloud.type and cloud.type.value
        layer = _present(type=cloud.quantity.value, altitude=cloud.height, modifier=modifier)
        found.append(("clouds", layer))
    for condition in report.weather_conditions:
        found.append(_phenomenon(condition))
    if report.temperature is not None:
        found.append(("temperature", {"value": report.temperature, "unit": "C"}))
        found.append(("dewpoint", {"value": report.dew_point, "unit": "C"}))
    if report.altimeter is not None:
        found.append(("altimeter", {"value": report.altimeter, "unit": "QNH"}))
    for runway in report.runways_info:
        found.append(("runways", _runway(group, runway)))
    if shear := report.wind_shear:
        wind = _present(direction=shear.degrees, speed=shear.speed, unit=shear.unit)
        found.append(("wind_shear", wind | {"altitude": shear.height}))
    return found


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, "")}


def _celsius(digits: str) -> dict[str, Any]:
    return {"value": int(digits.replace("M", "-")), "unit": "C"}


def _wind(direction: str, speed: str, gust: str | None, unit: str | None) -> dict[str, Any]:
    return _present(
        direction=None if direction == "///" else int(direction.replace("VRB", "0")),
        speed=int(speed),
        gust=gust and int(gust),
        variable=direction == "VRB" or None,
        unit=unit or "KT",
    )


def _visibility(group: str, visibility: Any) -> dict[str, Any]:
    if visibility.min_direction:
        direction = visibility.min_direction
        return {"distance": visibility.min_distance, "unit": "M", "direction": direction}
    if visibility.unit.value == "M":
        return {"distance": int(group[:4]), "unit": "M"}
    miles = sum(map(Fraction, visibility.distance.lstrip("PM").split(" ")), Fraction())
    return _present(
        distance=int(miles) if miles.denominator == 1 else float(miles),
        unit="SM",
        modifier=group[0] if group[0] in "PM" else None,
    )


def _phenomenon(condition: Any) -> Element:
    intensity = condition.intensity and condition.intensity.value
    recent = intensity == "RE"
    value = _present(
        intensity=None if recent else intensity,
        descriptor=condition.descriptive and condition.descriptive.value,
    )
    value["weather"] = "".join(phenomenon.value for phenomenon in condition.phenomenons)
    return "recent_phenomena" if recent else "phenomena", value


def _runway(group: str, runway: Any) -> dict[str, Any]:
    return _present(
        runway=runway.name,
        visual_range=runway.min_range,
        max_visual_range=runway.max_range,
        unit=None if runway.min_range is None else "FT" if "FT" in group else "M",
        modifier=runway.indicator,
        trend=runway.trend,
        raw_text=group,
    )
