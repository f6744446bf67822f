"""Decides, line by line, where one telegram ends and the next begins.

Start and ending signals settle it when they are there. Without them it depends on what is being
read: anything may follow a finished ATS message, whereas free text may quote one.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto

from agents.telegrams.reading import cyrillic, patterns
from agents.telegrams.reading.leads import GAP, is_lead, without_lead
from agents.telegrams.reading.patterns import ADDRESS, HEADING, PRIORITY, STATION
from agents.telegrams.reading.telegram import MAX_MESSAGE_BYTES

Piece = tuple[int, bytes]
"""The number of a telegram's first line, and its bytes."""


class Stage(Enum):
    """Which part of a telegram the lines so far have reached."""

    NOTHING = auto()
    HEADER = auto()
    ATS = auto()
    ATS_AFTER_NNNN = auto()  # its bracket is still open, so the NNNN may be part of a remark
    FINISHED_ATS = auto()
    REPORT = auto()
    BULLETIN = auto()
    NOTAM = auto()
    FREE_TEXT = auto()


# How much envelope a telegram has. A header within free text is taken for a quotation if it
# ranks lower than that text's own envelope.
_BARE, _ADDRESSED, _HEADED, _SIGNALLED = range(4)

_LINE = re.compile(
    (
        rf"(?P<start>ZCZC|\x01\s*+(?:$|ZCZC|\d{{3}}|[A-Z]{{2}}[A-Z0-9 ]{{3}}))"
        rf"|(?P<ending>N{{4,}}+\s*+\x03?$|\x03$)|(?P<ats>{patterns.ATS})"
        rf"|(?P<heading>{HEADING}(?: ++\d{{6,8}}\b.{{0,40}})?$)"
        rf"|(?P<address>{PRIORITY}(?:\s++{ADDRESS})++$)"
        rf"|(?P<origin>\d{{6}}\s*+[A-Z]{{8}}\b|\.{ADDRESS})"
        rf"|(?P<report_type>{patterns.REPORT_TYPE}(?: AMD| COR)?$)"
        rf"|(?P<report>{patterns.REPORT_TYPE})|(?P<untyped_report>{patterns.UNTYPED_REPORT})"
        rf"|(?P<bulletin>{patterns.BULLETIN})|(?P<notam>{patterns.NOTAM})"
        rf"|(?P<service>{patterns.SERVICE})"
        rf"|(?P<header>(?:[A-Z]{{2}} )?(?:{ADDRESS}\s*+)++$|\.$|{patterns.PREAMBLE}$|$)"
    ).encode()
)
_OPENS = {
    "ats": Stage.ATS,
    "report": Stage.REPORT,
    "untyped_report": Stage.REPORT,
    "report_type": Stage.BULLETIN,
    "bulletin": Stage.BULLETIN,
    "notam": Stage.NOTAM,
    "service": Stage.FREE_TEXT,
}
_ENVELOPE_LINES = frozenset({"start", "heading", "address", "origin", "header"})
_ATS = re.compile(patterns.ATS.encode())
_TIMED_REPORT = re.compile(rb" \d{6}Z")
_LATE_START = re.compile(rf"ZCZC {HEADING}\b".encode())
_FOLDED_HEADER = re.compile(rf"(?:{HEADING} (?:\d++ )?)?{PRIORITY} {ADDRESS}".encode())
_INLINE_ENDING = re.compile(rb"[)=]\s{0,9}NNNN$|\x03$")
_COLOUR_CODE = re.compile(patterns.COLOUR_CODE.encode())
_SEPARATOR = re.compile(rb"[-=*_#~+.\s\x00\x03\x1a]*+")
_CYRILLIC_SIGNALS = cyrillic.START.encode(), cyrillic.ENDING.encode()
_IRREGULAR_NOTAM = re.compile(patterns.IRREGULAR_NOTAM.encode())
_NOTAM_START = re.compile(
    rf"{patterns.NOTAM_HEAD}|{patterns.DOMESTIC_NOTAM}|(?P<q_line>{patterns.Q_LINE})".encode()
)
_NOTAM_HEAD_ALONE = re.compile(
    rf"(?!.*Q\))(?:\(? ?{patterns.NOTAM_NUMBER}|{patterns.NOTAM})".encode(), re.DOTALL
)
_NOTAM_END = re.compile(rb"(?:\)|-\d{10}(?:EST)?|-PERM)\s*+$")
# It begins as a service message or a report does, but does not go on as one.
_SENTENCE = re.compile(
    r"SVC(?! (?:Q[A-Z]{2}|L[RS]|RPT|ADS|TXT|OGN|MIS|COR|CH)\b)"
    rf"|{patterns.REPORT_TYPE} (?!(?:AMD |COR )?{STATION} (?:\d|NIL)|AMD$|COR$)".encode()
)
_LONGEST_LEAD = 200
_PADDING = b" \t\r\n\x0b\x0c\x00\x02\x07\x1a"
_BOM = b"\xef\xbb\xbf"


class Boundaries:
    """Is fed lines, and yields each telegram as soon as it is known to be whole.

    A row's id depends on its bytes and on its place in its message, so the cuts in a message must
    stay where they are: `GAP` is yielded in place of a part that has been joined to another. The
    telegrams of a log become messages, so a log can also be cut between irregular NOTAMs.
    """

    def __init__(self, *, is_log: bool) -> None:
        self._is_log = is_log
        self._is_cyrillic = False
        self._lines: list[bytes] = []
        self._size = 0
        self._first_line = 0
        self._stage = Stage.NOTHING
        self._envelope = _BARE
        self._open_brackets = 0
        self._reports = 0
        # Lines that may be the next telegram's header: their index, line number and envelope.
        self._candidate: tuple[int, int, int] | None = None
        self._candidate_has_address = False

    def feed(self, number: int, raw: bytes) -> Iterator[Piece]:
        """Take a line, with the white space and line ends that came before it."""
        kind, line = _classify(raw)
        if kind == "other":
            if not line.isascii() and self._may_be_cyrillic(line):
                kind, line = _classify(cyrillic.latin(line.decode(errors="replace")).encode())
            between = self._stage in (Stage.NOTHING, Stage.FINISHED_ATS) or not self._envelope
            if kind == "other" and between and _LATE_START.search(line, 0, 100):
                kind = "start"

        if self._stage is not Stage.NOTHING:
            if self._begins_another(kind, line):
                if self._stage is Stage.FREE_TEXT and not self._envelope:
                    yield from self._join_or_finish(kind, line, raw, number)
                else:
                    yield from self.finish()
            elif not self._envelope and self._is_log and self._begins_another_notam(line):
                yield from self.finish()
            elif self._stage is not Stage.HEADER:
                yield from self._watch_for_header(kind, line, number)
        if self._stage is Stage.NOTHING:
            if kind == "ending" or _SEPARATOR.fullmatch(line):
                return
            self._begin(kind, line, number)
            self._is_cyrillic = not raw.isascii() and _CYRILLIC_SIGNALS[0] in raw
        elif self._is_cyrillic and self._stage is Stage.HEADER and kind in _OPENS:
            yield number, GAP  # stored rows exist for which this envelope was a part of its own

        # The cap bounds memory. Only a log reaches it, and parsing refuses so large a telegram.
        if self._size <= MAX_MESSAGE_BYTES:
            self._lines.append(raw if self._lines else raw.lstrip())
            self._size += len(self._lines[-1])
        if self._advance(kind, line):
            yield from self.finish()

    def finish(self) -> Iterator[Piece]:
        """Yield what has been gathered, since nothing more belongs to it."""
        lines, self._lines, self._size = self._lines, [], 0
        self._stage, self._candidate, self._is_cyrillic = Stage.NOTHING, None, False
        if lines:
            yield self._first_line, b"".join(lines)

    def _begin(self, kind: str, line: bytes, number: int) -> None:
        self._first_line, self._reports = number, 0
        self._stage, self._envelope = Stage.HEADER, _envelope_of(kind, line)

    def _may_be_cyrillic(self, line: bytes) -> bool:
        """Within a telegram in Latin letters, a Cyrillic signal is only text."""
        outside = self._stage is Stage.NOTHING or (
            self._stage is Stage.FREE_TEXT and not self._envelope
        )
        return self._is_cyrillic or (outside and line.startswith(_CYRILLIC_SIGNALS))

    def _join_or_finish(self, kind: str, line: bytes, raw: bytes, number: int) -> Iterator[Piece]:
        """Bare text has met a line that opens a telegram, and may yet belong with that line."""
        last = self._lines[-1]
        in_notam = _IRREGULAR_NOTAM.match(b"".join(first[:80] for first in self._lines[:2]).upper())
        if self._size < _LONGEST_LEAD and is_lead(b"".join(self._lines), raw):
            yield self._first_line, GAP
            self._begin(kind, line, self._first_line)
        elif in_notam and is_lead(last, raw):
            del self._lines[-1]
            yield from self.finish()
            self._lines, self._size = [last.lstrip()], len(last)
            self._begin(kind, line, number - 1)
        elif in_notam and _SENTENCE.match(line) and not _NOTAM_END.search(last):
            yield self._first_line, GAP  # "TAF NOT AVBL" is a line of its text
        else:
            yield from self.finish()

    def _begins_another_notam(self, line: bytes) -> bool:
        if self._stage not in (Stage.FREE_TEXT, Stage.NOTAM):
            return False
        start = _NOTAM_START.match(line)
        if start and start["q_line"]:
            return not _NOTAM_HEAD_ALONE.match(_classify(b"".join(self._lines[:9]))[1])
        return start is not None

    def _begins_another(self, kind: str, line: bytes) -> bool:
        stage = self._stage
        if kind == "start":
            return self._lines != [b"\x01"]
        if stage is Stage.HEADER:
            return False
        if stage is Stage.ATS_AFTER_NNNN:
            return kind not in ("other", "header") or line.count(b")") <= line.count(b"(")
        if stage is Stage.FINISHED_ATS:
            return kind in _OPENS or kind in ("heading", "address")
        if kind not in _OPENS or (self._candidate and self._candidate_has_address):
            return False
        if stage is Stage.FREE_TEXT:
            return self._envelope == _BARE
        if kind == "ats":
            in_notam = stage is Stage.NOTAM and self._envelope != _BARE
            return not in_notam or self._lines[-1].rstrip().endswith(b")")
        if stage is Stage.NOTAM:
            if line.startswith((b"Q)", b"(Q)")):
                return False
            if self._envelope == _BARE and self._lines[-1].rstrip().endswith(b")"):
                return True
        if stage in (Stage.ATS, Stage.NOTAM):  # their lines may begin with any word
            timed_report = kind == "report" and _TIMED_REPORT.search(line) is not None
            return timed_report or kind in ("bulletin", "notam")
        if kind in ("report", "report_type", "untyped_report"):
            if self._envelope != _BARE:
                return False
            return stage is Stage.REPORT or (kind != "untyped_report" and self._reports > 0)
        return True

    def _watch_for_header(self, kind: str, line: bytes, number: int) -> Iterator[Piece]:
        """Cut before a header that has no start signal, once its later lines bear it out."""
        candidate = self._candidate
        if kind == "heading" or (kind == "address" and candidate is None):
            self._candidate = len(self._lines), number, _envelope_of(kind, line)
            self._candidate_has_address = kind == "address"
        elif kind == "address":
            self._candidate_has_address = True
        elif candidate and kind != "header":
            index, first_line, envelope = candidate
            self._candidate = None
            quoted = self._stage is Stage.FREE_TEXT and envelope < self._envelope
            # A flight number on a line of its own looks just like a heading.
            borne_out = kind == "origin" or (kind in _OPENS and self._candidate_has_address)
            if borne_out and not quoted:
                header = b"".join(self._lines[index:]).lstrip()
                del self._lines[index:]
                yield from self.finish()
                self._lines, self._size = [header], len(header)
                self._first_line, self._reports = first_line, 0
                self._stage, self._envelope = Stage.HEADER, envelope

    def _advance(self, kind: str, line: bytes) -> bool:
        """Move on by a line of the current telegram, and say whether it was the last."""
        if kind == "ending":
            if self._stage is Stage.ATS and b"\x03" not in line:
                self._stage = Stage.ATS_AFTER_NNNN
                return False
            return True
        if self._stage is Stage.HEADER:
            self._open_brackets = 0
            self._stage = self._text_opened_by(kind, line)

        bare = self._envelope == _BARE
        if self._stage in (Stage.ATS, Stage.ATS_AFTER_NNNN):
            self._open_brackets += line.count(b"(") - line.count(b")")
            closed = self._open_brackets <= 0 and line.endswith(b")")
            self._stage = Stage.FINISHED_ATS if closed else Stage.ATS
            if closed and bare:
                return True
        elif self._stage in (Stage.REPORT, Stage.BULLETIN):
            self._reports += kind in ("report", "untyped_report") or line.endswith(b"=")
            if bare and self._stage is Stage.REPORT and line.endswith(b"="):
                return True
        elif bare and self._stage is Stage.FREE_TEXT:
            return False  # binary data is full of ETX, and is best refused in one piece
        return bool(_INLINE_ENDING.search(line, max(0, len(line) - 16)))

    def _text_opened_by(self, kind: str, line: bytes) -> Stage:
        if kind in _OPENS:
            return _OPENS[kind]
        if self._envelope == _BARE:
            return Stage.FREE_TEXT
        first = len(self._lines) == 1
        if (first or kind in _ENVELOPE_LINES) and _ATS.search(line):
            return Stage.ATS  # the line breaks of the envelope were lost
        return Stage.HEADER if first or kind in _ENVELOPE_LINES else Stage.FREE_TEXT


def may_be_telegram(piece: bytes) -> bool:
    """Whether a piece begins as some telegram does."""
    start = piece[:300].decode(errors="replace")
    if cyrillic.is_cyrillic(start) or without_lead(start) != start:
        return True
    lines = piece[:200].lstrip(b"\x01").strip().splitlines() or [b""]
    kind, line = _classify(lines[0])
    numbered = piece.startswith(b"\x01") and len(line) >= 3 and line.isdigit()
    return kind in _OPENS or _envelope_of(kind, line) != _BARE or numbered or b"ZCZC" in line


def _classify(raw: bytes) -> tuple[str, bytes]:
    """What kind of line this is, and the line trimmed and in upper case."""
    line = _COLOUR_CODE.sub(b"", raw) if 0x1B in raw else raw
    line = line.strip(_PADDING).removeprefix(_BOM).lstrip(_PADDING).upper()
    found = _LINE.match(line)
    return (found.lastgroup if found else None) or "other", line


def _envelope_of(kind: str, line: bytes) -> int:
    """How much envelope a telegram has, by its first line."""
    if kind == "start":
        return _SIGNALLED
    # SITA counts for more than a plain address, because its texts quote AFTN telegrams.
    if kind == "heading" or (kind == "address" and line.startswith(b"Q")):
        return _HEADED
    if kind in ("address", "origin") or _FOLDED_HEADER.match(line):
        return _ADDRESSED
    return _BARE
