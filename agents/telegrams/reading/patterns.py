"""How each part of a telegram begins: the patterns that splitting and parsing must agree on.

They are written for upper-case text. Every repeat here and elsewhere in the package is bounded,
possessive or anchored, so that reading takes linear time.
"""

from agents.telegrams.reading.ats_fields import LAYOUTS

ATS_TYPE = f"(?:{'|'.join(LAYOUTS)})"
# The type must end where field 3 can: "(DEPARTURES DELAYED)" and "(DEP) IS LATE" are free text.
ATS = (
    rf"\( ?{ATS_TYPE}(?=\s{{0,9}}(?:-|\)(?! (?!NNNN|ZCZC)[A-Z]))"
    r"|\s{0,9}$| ?[A-Z]{1,4}/[A-Z]{1,4}\d|\d{3})"
)

REPORT_TYPE = r"(?:METAR|SPECI|TAF)\b"
STATION = r"[A-Z][A-Z0-9]{3}"
UNTYPED_REPORT = rf"{STATION} \d{{6}}Z "
BULLETIN = r"[A-Z]{4}\d\d [A-Z]{4} \d{6}\b"
BULLETIN_MARK = r"(?:(?:RR|CC|AA)[A-Z]|P[A-Z]{2}|COR|AMD|RTD)\b"  # delayed, corrected and so on

NOTAM = r"\(? ?(?:(?:[A-Z]\d{1,4}/\d\d|\d{6})\s)?NOTAM[NRC]\b|\(?Q\) ?[A-Z]{4}/Q"
SERVICE = r"SVC\b"

TEXT = f"(?:{ATS}|{REPORT_TYPE}|{BULLETIN}|{NOTAM}|{SERVICE})"

# The forms above decide where a message is cut and where a heading ends, and so what ids its rows
# get: widening one would store old telegrams again. Further forms belong here.
SEQUENCE_NUMBER = r"\d{3,5}"
SHORT_BULLETIN = r"(?:S[AP]|F[CT])[A-Z]{2} [A-Z]{4} \d{6}\b"
NOTAM_NUMBER = r"(?:FDC )?[A-Z]?\d{1,4}/\d{2,4}\b"
NOTAM_HEAD = rf"\(? ?{NOTAM_NUMBER}\s{{1,9}}(?:NOTAM[NRC]\b|(?=Q\)))"
Q_LINE = r"\(?Q\) ?[A-Z]{0,4} ?/"
DOMESTIC_NOTAM = rf"![A-Z0-9]{{3,4}} {NOTAM_NUMBER}"
IRREGULAR_NOTAM = rf"{NOTAM_HEAD}|{Q_LINE}|{DOMESTIC_NOTAM}|A\) ?[A-Z]{{4}}\sB\) ?\d{{10}}"

# Lines that may stand before an ATS message without making it a quotation.
PREAMBLE = r"(?:BEGIN PART \d{1,3}|DUPE|PDM)"

# What a capture from a terminal has around highlighted words.
COLOUR_CODE = r"\x1b\[[0-9;]{0,20}[mK]"

HEADING = r"[A-Z]{3}\d{3,5}"
PRIORITY = r"(?:SS|DD|FF|GG|KK|JJ|LL|Q[A-Z])"
ADDRESS = r"[A-Z][A-Z0-9]{6,7}\b"  # eight characters on the AFTN, seven on SITA
DAY_TIME = r"(?:0[1-9]|[12]\d|3[01])(?:(?:[01]\d|2[0-3])[0-5]\d|2400)"

UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
"""A message that starts with one is refused whole: only a saved log may be UTF-16."""
