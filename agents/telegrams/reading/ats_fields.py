"""The fields of ICAO Doc 4444 Appendix 3, and which of them each ATS message type carries."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True, slots=True)
class Field:
    number: int
    name: str
    expected: str
    pattern: str
    """What can be read. Its named groups become keys of ``bodyData``."""
    standard: str = ""
    """What the standard allows, where that is less. The difference draws a warning."""
    whole: str = ""
    """The key that gets the field's whole text, even if the pattern cannot take it apart."""
    unread: str = ""
    """The key that gets the text only if the pattern cannot take it apart."""
    free_text: bool = False
    """People write hyphens here, so it runs on until something looks like a later field."""
    reads: re.Pattern[str] = field(init=False)
    allows: re.Pattern[str] | None = field(init=False)

    def __post_init__(self) -> None:
        allows = re.compile(self.standard, re.ASCII) if self.standard else None
        object.__setattr__(self, "reads", re.compile(self.pattern, re.ASCII))
        object.__setattr__(self, "allows", allows)

    def __str__(self) -> str:
        return f"field {self.number} ({self.name})"


_TIME = r"(?:(?:[01]\d|2[0-3])[0-5]\d|2400)"
_AERODROME = r"[A-Z][A-Z0-9]{3}"
_LEVEL = r"(?:[FA]\d{3}|[SM]\d{4})"
_NUMBER = r"[A-Z]{1,4}/[A-Z]{1,4}\d{3}"
_CONTACT = (
    r"(?P<last_contact_time>\d{4}) (?P<last_contact_frequency>\d[\d.,]*+)"
    r"(?: (?P<last_position>\S++) (?P<last_position_time>\d{4})\b)?"
)

_TYPE = Field(
    3,
    "message type",
    "a type and optional message numbers, such as CHGA/F016A/F014",
    rf"[A-Z]{{3}} ?(?P<message_number>{_NUMBER}|\d{{3}})? ?(?P<reference_data>{_NUMBER})?",
)
_EMERGENCY = Field(
    5,
    "emergency",
    "phase, originator and nature, such as INCERFA/ZBAAZQZX/OVERDUE",
    r"(?P<emergency_phase>[A-Z]{5,9}) ?/ ?(?P<emergency_originator>[A-Z]{4,8})"
    r"(?: ?/ ?(?P<emergency_description>.*))?",
    r"(?:INCERFA|ALERFA|DETRESFA)/[A-Z]{8}/.+",
    unread="emergency_description",
    free_text=True,
)
_CALLSIGN = Field(
    7,
    "aircraft identification",
    "2 to 7 letters or digits and an optional SSR code, such as CCA1532/A2173",
    r"(?P<callsign>[A-Z0-9]{2,12})(?: ?/ ?(?P<ssr_code>[A-Z0-9]{1,6})?)?",
    r"[A-Z0-9]{2,7}(?:/A[0-7]{4})?",
)
_RULES = Field(
    8,
    "flight rules",
    "I, V, Y or Z and an optional S, N, G, M or X",
    r"(?P<flight_rules>[IVYZ]) ?(?P<flight_type>[A-Z])?",
    r".[SNGMX]?",
    whole="flight_rules_and_type",
)
_AIRCRAFT = Field(
    9,
    "aircraft type",
    "a type and a wake category, such as A320/M",
    r"(?P<aircraft_count>\d{1,2})? ?(?P<aircraft_type>[A-Z][A-Z0-9]{1,3})"
    r" ?/ ?(?P<wake_category>[LMHJ])",
    whole="aircraft",
)
_EQUIPMENT = Field(
    10,
    "equipment",
    "equipment and surveillance codes, such as SDFG/C",
    r"(?P<radio_equipment>[A-Z0-9]++) ?/ ?(?P<surveillance_equipment>[A-Z0-9]++)",
    whole="equipment",
)
_DEPARTURE_PATTERN = rf"(?P<departure_airport>{_AERODROME}) ?(?P<departure_time>\d{{4}})?"
_DEPARTURE = Field(
    13,
    "departure aerodrome",
    "four letters and an optional time HHMM, such as ZBAA0830",
    _DEPARTURE_PATTERN,
    rf"[A-Z]{{4}}{_TIME}?",
)
_TIMED_DEPARTURE = Field(
    13,
    "departure aerodrome",
    "four letters and a time HHMM, such as ZBAA0830",
    _DEPARTURE_PATTERN,
    rf"[A-Z]{{4}}{_TIME}",
)
_ESTIMATE = Field(
    14,
    "estimate",
    "a point, a time and a level, such as ABB/1548F140",
    rf"(?P<boundary_point>[A-Z0-9]{{2,15}}) ?/ ?(?P<boundary_time>\d{{4}})"
    rf" ?(?P<cleared_level>{_LEVEL})(?:(?P<crossing_level>{_LEVEL})(?P<crossing_condition>[AB])?)?",
    whole="estimate",
)
_ROUTE = Field(
    15,
    "route",
    "speed and level, then the route, such as N0450F350 DCT VYK",
    r"(?P<cruising_speed_and_level>(?P<cruising_speed>[NKM]\d{3,4})"
    r" ?(?P<cruising_level>[FASM]\d{2,4}|VFR))(?: (?P<route>.*))?",
    rf"(?:[NK]\d{{4}}|M\d{{3}})(?:{_LEVEL}|VFR) [^-]+",
    unread="route",
    free_text=True,
)
_DESTINATION_PATTERN = (
    rf"(?P<destination_airport>{_AERODROME})(?: ?(?P<total_elapsed_time>\d{{4}}))?"
    rf"(?: (?P<alternate_airport>{_AERODROME}(?: {_AERODROME})*+))?"
)
_DESTINATION = Field(
    16, "destination aerodrome", "four letters, such as ZSPD", _DESTINATION_PATTERN, r"[A-Z]{4}"
)
_PLANNED_DESTINATION = Field(
    16,
    "destination aerodrome",
    "four letters, the elapsed time HHMM and up to two alternates, such as ZSPD0150 ZSSS",
    _DESTINATION_PATTERN,
    r"[A-Z]{4}\d\d[0-5]\d(?: [A-Z]{4}){0,2}",
)
ARRIVAL = Field(
    17,
    "arrival aerodrome",
    "four letters and a time HHMM, such as ZSPD1020",
    rf"(?:(?P<arrival_airport>{_AERODROME})|(?=\d{{4}} [A-Z]))"
    r"(?: ?(?P<arrival_time>\d{4})(?: (?P<arrival_airport_name>.*))?)?",
    rf"[A-Z]{{4}}{_TIME}(?: .*)?",
)
OTHER = Field(
    18,
    "other information",
    "0, or groups such as DOF/250131",
    r"(?!\d\d? ?/|[EPRSJDANC]/).+",
    r"0|[A-Za-z]{3,8}\d?/.*",
    free_text=True,
)
SUPPLEMENTARY = Field(
    19,
    "supplementary information",
    "groups such as E/0320 P/3",
    r"(?!(?:A/C|N/A|C/S|R/T|S/N)\b)[EPRSJDANC]/.*",  # those are abbreviations in a remark
    whole="supplementary_info",
    free_text=True,
)
_SEARCH = Field(
    20,
    "search and rescue information",
    "operator, last unit, time and frequency of the last contact",
    rf"(?=.*?\b(?:\d{{4}}|NIL|NOT KNOWN)\b|\S++ \S++ \S)"
    rf"(?:(?P<alert_operator>\S++) (?P<last_contact_unit>\S++) {_CONTACT})?.*",
    whole="search_and_rescue_info",
    free_text=True,
)
_RADIO_FAILURE = Field(
    21,
    "radio failure information",
    "time and frequency of the last contact, then the last position",
    rf"(?=.)(?:{_CONTACT})?.*",
    whole="radio_failure_info",
    free_text=True,
)
AMENDMENT = Field(
    22,
    "amendment",
    "a field number and its new content, such as 8/IS",
    r"\d\d? ?/.*",
    whole="amendments",
    free_text=True,
)


class Need(Enum):
    """What follows when a field is absent or cannot be read."""

    ESSENTIAL = auto()  # the message is unusable: it does not say which flight it is about
    EXPECTED = auto()  # a warning
    OPTIONAL = auto()  # nothing


Layout = tuple[tuple[Field, Need], ...]

_FIELDS = {
    "3": _TYPE,
    "5": _EMERGENCY,
    "7": _CALLSIGN,
    "8": _RULES,
    "9": _AIRCRAFT,
    "10": _EQUIPMENT,
    "13": _DEPARTURE,
    "13t": _TIMED_DEPARTURE,
    "14": _ESTIMATE,
    "15": _ROUTE,
    "16": _DESTINATION,
    "16t": _PLANNED_DESTINATION,
    "17": ARRIVAL,
    "18": OTHER,
    "19": SUPPLEMENTARY,
    "20": _SEARCH,
    "21": _RADIO_FAILURE,
    "22": AMENDMENT,
}


def _layout(fields: str) -> Layout:
    needs = {"!": Need.ESSENTIAL, "?": Need.OPTIONAL}
    return tuple(
        (_FIELDS[word.rstrip("!?")], needs.get(word[-1], Need.EXPECTED)) for word in fields.split()
    )


# "!" is essential, "?" optional, and "t" the form of a field that must give a time.
# Traffic from before 2012 has no field 18 in the short types.
LAYOUTS = {
    "ALR": _layout("3 5 7! 8 9 10 13t! 15 16t! 18 19 20"),
    "RCF": _layout("3 7! 21"),
    "FPL": _layout("3 7! 8 9 10 13t! 15 16t! 18 19?"),
    "CHG": _layout("3 7! 13! 16! 18? 22!"),
    "CNL": _layout("3 7! 13! 16! 18?"),
    "DLA": _layout("3 7! 13t! 16! 18?"),
    "DEP": _layout("3 7! 13t! 16! 18?"),
    "ARR": _layout("3 7! 13! 16? 17! 18?"),
    "CPL": _layout("3 7! 8 9 10 13! 14 15 16! 18 19?"),
    "EST": _layout("3 7! 13! 14 16! 18?"),
    "CDN": _layout("3 7! 13! 16! 18? 22"),
    "ACP": _layout("3 7! 13! 16! 18?"),
    "LAM": _layout("3"),
    "RQP": _layout("3 7! 13! 16! 18?"),
    "RQS": _layout("3 7! 13! 16! 18?"),
    "SPL": _layout("3 7! 13t! 16t! 18 19"),
}

# go-caatsm's name for a value, and the plain name that it is copied from.
_FLIGHT = {"aircraft_id": "callsign", "ssr_mode_and_code": "ssr_code"}
CAATSM_NAMES = dict.fromkeys(LAYOUTS, _FLIGHT) | {
    "DEP": _FLIGHT | {"destination": "destination_airport"},
    "DLA": _FLIGHT
    | {
        "new_departure_time": "departure_time",
        "arrival_airport": "destination_airport",
        "arrival_time": "total_elapsed_time",
    },
    "FPL": {
        "flight_number": "callsign",
        "aircraft_id": "aircraft",
        "ssr_mode_and_code": "equipment",
        "estimated_arrival_time": "total_elapsed_time",
    },
}

OTHER_KEYWORDS = {
    "STS": "special_handling",
    "PBN": "pbn",
    "NAV": "navigation_equipment",
    "COM": "communication_equipment",
    "DAT": "data_link",
    "SUR": "surveillance_capabilities",
    "DEP": "departure_place",
    "DEST": "destination_place",
    "DOF": "date_of_flight",
    "REG": "register",
    "EET": "estimated_elapsed_time",
    "SEL": "selcal_code",
    "TYP": "aircraft_type_name",
    "CODE": "aircraft_address",
    "DLE": "en_route_delay",
    "OPR": "operator",
    "ORGN": "plan_originator",
    "PER": "performance_category",
    "ALTN": "alternate_place",
    "RALT": "en_route_alternates",
    "TALT": "take_off_alternate",
    "RIF": "reroute_information",
    "RMK": "remarks",
    "RVR": "runway_visual_range",
    "RFP": "replacement_plan",
}

SUPPLEMENTARY_KEYWORDS = {
    "E": "endurance",
    "P": "persons_on_board",
    "R": "emergency_radio",
    "S": "survival_equipment",
    "J": "life_jackets",
    "D": "dinghies",
    "A": "aircraft_colour",
    "N": "supplementary_remarks",
    "C": "pilot_in_command",
}
