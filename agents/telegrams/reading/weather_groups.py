"""Decodes single groups of a weather report into go-caatsm's shapes.

metar-taf-parser-mivek is asked about one group at a time. Given a whole report it passes over
groups that it does not know in silence, and gives up on all of them when one is malformed.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

Element = tuple[str, Any]
"""A key of ``bodyData`` and its value. Callers must copy a value before they change it."""

# The library reads 270105KT as 10 knots, and KMH as knots. P means "more than".
_WIND = re.compile(
    r"(?:WS(?P<shear>\d{3})/)?(VRB|[0-3]\d\d|///)(P)?(\d{2,3})(?:G(P)?(\d{2,3}))?(KT|MPS|KMH)?",
    re.ASCII,
)
# It reads 11/2SM as five and a half miles, and knows no kilometres.
_METRES = re.compile(r"(\d{4})(?:(NDV)|([NS][EW]?|[EW]))?", re.ASCII)
_DISTANCE = re.compile(r"([PM])?(?:(\d{1,3})(SM|KM)|(?:(\d) )?(\d)/([1-9]\d?)SM)", re.ASCII)
# It knows P and M only in a range that does not vary, and no trend after FT.
_VISUAL_RANGE = re.compile(
    r"R(?P<runway>\d\d[A-Z]?)/(?P<modifier>[PM])?(?P<least>\d{4})"
    r"(?:V(?P<max_modifier>[PM])?(?P<most>\d{3,4}))?(?:FT)?/?(?P<trend>[UDN])?(?:FT)?",
    re.ASCII,
)
_WIND_RANGE = re.compile(r"(\d{3})V(\d{3})", re.ASCII)
# It would round these to whole hectopascals.
_INCHES = re.compile(r"A(\d{4})", re.ASCII)
_TEMPERATURE_ALONE = re.compile(r"(M?\d\d)/(?://|XX)?", re.ASCII)
_EXTREME = re.compile(r"T([XN])(M?\d\d)/(\d{2,4})Z", re.ASCII)
_NOT_OBSERVED = re.compile(r"(?:[QA]|RE)?/++(?:KT|MPS|SM)?|R\d\d[LCR]?/{5}", re.ASCII)
_OBSCURED_SKY = re.compile(r"VV/++")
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
        return (("not_observed", group),)
    if _OBSCURED_SKY.fullmatch(group):
        return (("clouds", {"type": "VV"}),)
    # Without a unit, a forecast's six digits are icing or turbulence, and are not decoded.
    if (wind := _WIND.fullmatch(group)) and (wind[7] or len(group) == 5):
        return (_wind(wind),)
    if visibility := _visibility(group):
        return (("visibility", visibility),)
    if visual_range := _VISUAL_RANGE.fullmatch(group):
        return (("runways", _visual_range(visual_range)),)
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
    if report.vertical_visibility is not None:
        found.append(("clouds", {"type": "VV", "altitude": report.vertical_visibility}))
    for cloud in report.clouds:
        modifier = cloud.type and cloud.type.value
        layer = _present(type=cloud.quantity.value, altitude=cloud.height, modifier=modifier)
        found.append(("clouds", layer))
    for condition in report.weather_conditions:
        found += _phenomenon(group, condition)
    if report.temperature is not None:
        found.append(("temperature", {"value": report.temperature, "unit": "C"}))
        found.append(("dewpoint", {"value": report.dew_point, "unit": "C"}))
    if report.altimeter is not None:
        found.append(("altimeter", {"value": report.altimeter, "unit": "QNH"}))
    for runway in report.runways_info:
        if runway.min_range is None:  # the state of the surface
            found.append(("runways", {"runway": runway.name, "raw_text": group}))
    return found


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, "")}


def _celsius(digits: str) -> dict[str, Any]:
    return {"value": int(digits.replace("M", "-")), "unit": "C"}


def _wind(found: re.Match[str]) -> Element:
    shear_height, direction, modifier, speed, gust_modifier, gust, unit = found.groups()
    wind = _present(
        direction=None if direction == "///" else int(direction.replace("VRB", "0")),
        speed=int(speed),
        modifier=modifier,
        gust=gust and int(gust),
        gust_modifier=gust_modifier,
        variable=direction == "VRB" or None,
        unit=unit or "KT",
        altitude=shear_height and int(shear_height) * 100,
    )
    return "wind_shear" if shear_height else "wind", wind


def _visibility(group: str) -> dict[str, Any] | None:
    if metres := _METRES.fullmatch(group):
        return _present(
            distance=int(metres[1]),
            unit="M",
            no_directional_variation=metres[2] and True,
            direction=metres[3],
        )
    if not (found := _DISTANCE.fullmatch(group)):
        return None
    modifier, whole, unit, miles, numerator, denominator = found.groups()
    if unit == "KM":
        return _present(distance=int(whole) * 1000, unit="M", modifier=modifier)
    distance = int(whole) if whole else int(miles or 0) + int(numerator) / int(denominator)
    return _present(distance=distance, unit="SM", modifier=modifier)


def _visual_range(found: re.Match[str]) -> dict[str, Any]:
    return _present(
        runway=found["runway"],
        visual_range=int(found["least"]),
        max_visual_range=found["most"] and int(found["most"]),
        unit="FT" if "FT" in found[0] else "M",
        modifier=found["modifier"],
        max_modifier=found["max_modifier"],
        trend=found["trend"],
        raw_text=found[0],
    )


def _phenomenon(group: str, condition: Any) -> list[Element]:
    intensity = condition.intensity.value if condition.intensity else ""
    descriptor = condition.descriptive.value if condition.descriptive else ""
    weather = "".join(phenomenon.value for phenomenon in condition.phenomenons)
    if intensity + descriptor + weather != group:  # of two descriptors, the library keeps one
        return []
    recent = intensity == "RE"
    value = _present(intensity=None if recent else intensity, descriptor=descriptor)
    return [("recent_phenomena" if recent else "phenomena", value | {"weather": weather})]
