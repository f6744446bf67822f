"""Valid telegrams are generated from values, and reading must give the values back."""

import io
from string import ascii_uppercase, digits

from hypothesis import given, settings
from hypothesis import strategies as st

from agents.telegrams.reading import ats, order_key, parse, split_log

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)

# From Doc 4444, and deliberately not from the reader's own table.
TYPES = {
    "ALR": "5 7 8 9 10 13 15 16t 18 19 20",
    "RCF": "7 21",
    "FPL": "7 8 9 10 13 15 16t 18",
    "CHG": "7 13 16 18 22",
    "CNL": "7 13 16 18",
    "DLA": "7 13 16 18",
    "DEP": "7 13 16 18",
    "ARR": "7 13 17",
    "CPL": "7 8 9 10 13a 14 15 16 18",
    "EST": "7 13a 14 16",
    "CDN": "7 13a 16 22",
    "ACP": "7 13a 16",
    "LAM": "",
    "RQP": "7 13a 16 18",
    "RQS": "7 13 16 18",
    "SPL": "7 13 16t 18 19",
}
FIELDS = {
    "5": "{emergency_phase}/{emergency_originator}/{emergency_description}",
    "7": "{callsign}/{ssr_code}",
    "8": "{flight_rules}{flight_type}",
    "9": "{aircraft_type}/{wake_category}",
    "10": "{radio_equipment}/{surveillance_equipment}",
    "13": "{departure_airport}{departure_time}",
    "13a": "{departure_airport}",
    "14": "{boundary_point}/{boundary_time}{cleared_level}",
    "15": "{cruising_speed}{cruising_level} {route}",
    "16": "{destination_airport}",
    "16t": "{destination_airport}{total_elapsed_time} {alternate_airport}",
    "17": "{arrival_airport}{arrival_time}",
    "18": "REG/{register} OPR/{operator} RMK/{remarks}",
    "19": "E/{endurance} C/{pilot_in_command}",
    "20": "{alert_operator} {last_contact_unit} {last_contact_time} 118.1 NIL",
    "21": "{last_contact_time} 118.1 {last_position} {last_position_time} NIL",
    "22": "15/{amended_field_15}",
}


def letters(least, most=None, alphabet=ascii_uppercase):
    # Annex 10 forbids the two signals anywhere else in a telegram.
    text = st.text(alphabet, min_size=least, max_size=most or least)
    return text.map(lambda word: word.replace("NNNN", "NNNA").replace("ZCZC", "ZCZA"))


def numbers(template, most):
    return st.integers(0, most).map(template.format)


time = st.integers(0, 1439).map(lambda minutes: "{:02}{:02}".format(*divmod(minutes, 60)))
day_time = st.builds("{:02}{}".format, st.integers(1, 31), time)
word = letters(2, 7, ascii_uppercase + digits)
words = st.lists(word, min_size=1, max_size=6).map(" ".join)
level = numbers("F{:03}", 600) | numbers("S{:04}", 1500)
VALUES = {
    "emergency_phase": st.sampled_from(["INCERFA", "ALERFA", "DETRESFA"]),
    "ssr_code": numbers("A{:04o}", 0o7777),
    "flight_rules": st.sampled_from("IVYZ"),
    "flight_type": st.sampled_from("SNGMX"),
    "wake_category": st.sampled_from("LMHJ"),
    "aircraft_type": numbers("B{}", 999) | letters(2, 4),
    "cruising_speed": numbers("N{:04}", 999) | numbers("M{:03}", 200),
    "cruising_level": level | st.just("VFR"),
    "cleared_level": level,
    "endurance": time,
    **dict.fromkeys(["emergency_originator", "last_contact_unit"], letters(8)),
    **dict.fromkeys(["emergency_description", "route", "remarks", "amended_field_15"], words),
}


def strategy_for(name):
    by_suffix = {"time": time, "airport": letters(4)}
    return VALUES.get(name, by_suffix.get(name.rpartition("_")[2], word))


@st.composite
def messages(draw):
    """A text, and the bodyData that it must give."""

    class Values(dict):
        def __missing__(self, name):
            return self.setdefault(name, draw(strategy_for(name)))

    values = Values(category=draw(st.sampled_from(sorted(TYPES))))
    text = "(" + values["category"]
    for number in TYPES[values["category"]].split():
        field = FIELDS[number].format_map(values).replace(" ", draw(st.sampled_from(" \n")))
        text += draw(st.sampled_from(["-", "\n-"])) + field
    return text + ")", dict(values)


@st.composite
def telegrams(draw):
    """The bytes of a telegram, and the envelope fields and bodyData that they must give."""
    text, body_data = draw(messages())
    form = draw(st.sampled_from(["ITA-2", "IA-5", "unsignalled", "SITA", "bare"]))
    address = letters(7 if form == "SITA" else 8)
    fields = {
        "priority_indicator": "QU" if form == "SITA" else draw(st.sampled_from(["SS", "FF", "GG"])),
        "primary_address": draw(address),
        "secondary_addresses": " ".join(draw(st.lists(address, max_size=3))),
        "originator": draw(address),
        "originator_date_time": draw(day_time),
    }
    header = "{priority_indicator} {primary_address}" + draw(st.sampled_from(" \n"))
    header += "{secondary_addresses}\n"
    if form == "bare":
        header, fields = "", {}
    elif form == "SITA":
        header += ".{originator} {originator_date_time}\n"
    else:
        fields["message_id"] = draw(letters(3)) + draw(numbers("{:03}", 9999))
        fields["date_time"] = draw(day_time | st.just(""))
        header = f"{{message_id}} {{date_time}}\n{header}{{originator_date_time}} {{originator}}\n"
    frame = {"ITA-2": "ZCZC {}{}\n\nNNNN", "IA-5": "\x01{}\x02{}\n\x0b\x03"}.get(form, "{}{}")
    whole = frame.format(header.format_map(fields), text)
    whole = whole.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r\r\n", "\n\n  "])))
    return (whole.lower() if draw(st.booleans()) else whole).encode(), fields, body_data


@seeded
@given(telegrams())
def test_a_valid_telegram_gives_back_its_values(telegram, case):
    body, fields, body_data = case
    found = telegram(body)
    assert {name: getattr(found, name) for name in fields} == fields
    assert body_data.items() <= found.body_data.items()
    assert found.warnings == ()
    if "callsign" in body_data:
        assert order_key(body) == body_data["callsign"].encode()


@settings(seeded, max_examples=50)
@given(st.lists(telegrams(), max_size=4), st.sampled_from([b"\n", b"\r\n\r\n"]))
def test_a_log_of_valid_telegrams_gives_each_as_if_alone(now, cases, gap):
    bodies = [body for body, _, _ in cases]
    pieces = split_log(io.BytesIO(gap.join(bodies)))
    assert [parse(piece, now) for _, piece in pieces] == [parse(body, now) for body in bodies]


def walked(pieces):
    data, warnings = {"category": pieces[0].strip()}, []
    ats._read_fields(data["category"], pieces, data, warnings, closed=True)
    return data, warnings


def near_misses(pieces):
    """The fields with one of them left out, doubled, replaced, or slightly changed."""
    for at, piece in enumerate(pieces[1:], 1):
        others = ["", "0", "ZBAA", "ZBAA2460", "ZBAA0100", "DOF/250131", "E/0320", "8/IS"]
        changed = [piece[1:], piece[:-1], piece[:8], f" {piece} ", f"{piece} X", f"{piece}/"]
        replaced = ([other] for other in others + changed)
        followed = ([piece, other] for other in others)
        for stand_in in ([], *replaced, *followed):
            yield [*pieces[:at], *stand_in, *pieces[at + 1 :]]


@seeded
@given(messages())
def test_the_shortcut_for_flawless_messages_finds_what_the_walk_does(case):
    pieces = " ".join(case[0].split())[1:-1].split("-")
    assert ats._read_flawless(pieces, {"category": pieces[0].strip()})
    for variant in (pieces, *near_misses(pieces)):
        data = {"category": pieces[0].strip()}
        if ats._read_flawless(variant, data):
            assert (data, []) == walked(variant)
