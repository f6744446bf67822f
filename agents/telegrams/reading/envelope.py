"""Takes the envelope off a telegram: start signal, heading, addresses, origin and ending.

Any of the parts may be absent. Each reader takes the text and a position, fills in what it
finds, and gives the position after it.
"""

import re

from agents.telegrams.reading.patterns import (
    ADDRESS,
    ATS,
    DAY_TIME,
    HEADING,
    IRREGULAR_NOTAM,
    PRIORITY,
    SHORT_BULLETIN,
    TEXT,
)
from agents.telegrams.reading.telegram import Telegram, Unreadable, quote

SOH, STX, ETX = "\x01", "\x02", "\x03"
_LONGEST_HEADING_WORD = 64  # these words become database keys


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.MULTILINE)


_ORIGIN = (
    r"(?:(?P<time>\d{6}(?= ?[A-Z]{8}\b)|\d{4,8}(?= [A-Z][A-Z0-9]{2,11}$))"
    r" ?(?!NOTAM)(?P<sender>[A-Z][A-Z0-9]++)"
    r"|\. ?(?P<sita_sender>[A-Z][A-Z0-9]{3,11})\b(?: (?:\w\w/)?(?P<sita_time>\d{4,8}))?)"
)
_WORDS = r"(?:(?:[A-Z][A-Z0-9?]{1,15}+[ \n]|\.\n))*+"

# A shortcut for the form that nearly all traffic has. The general readers give the same result,
# but take three times as long.
_USUAL = _compile(
    rf"ZCZC ({HEADING}) (\d{{6}})\n({PRIORITY}) ([A-Z]{{8}})(?: ([A-Z]{{8}}(?: [A-Z]{{8}})*+))?\n"
    rf"({DAY_TIME}) ([A-Z]{{8}})\n(?=\(|METAR|SPECI|TAF)"
)
_TEXT = _compile(TEXT)
_ANY_TEXT = _compile(rf"{TEXT}|(?<= )(?:{IRREGULAR_NOTAM}|{SHORT_BULLETIN})")
_SHORT_BULLETIN = _compile(rf"^{SHORT_BULLETIN}")
_START = _compile(r"(?:\x01\n?)?ZCZC ?|\x01 ?")
_LATE_START = _compile(rf"ZCZC {HEADING}\b")
_HEADING_LINE = _compile(rf"(?:{HEADING}\b.{{0,60}}|\d{{3,5}})$")
_UNSIGNALLED_HEADING = _compile(
    rf"{HEADING}\b.{{0,60}}?[ \n](?={PRIORITY} {ADDRESS}|{_ORIGIN}|^{TEXT})"
)
_HEADING_END = _compile(rf"\b{PRIORITY} {ADDRESS}|(?<!\w){TEXT}|{ATS}|$")
_ADDRESS = _compile(rf"({PRIORITY}) ?({ADDRESS})[ \n]?")
_ODD_ADDRESS = _compile(rf"(?!{TEXT}|CH\b)([A-Z0-9]{{1,3}}) ([A-Z0-9?]{{2,16}})(?:[ \n]|\Z)")
_TO_ORIGIN = _compile(rf"(?P<addresses>{_WORDS}){_ORIGIN}")
_RELAY = _compile(rf"(?:\.\n)?(?={PRIORITY} {ADDRESS})")
_ADDRESSES_ON_LINE = _compile(rf"(?:{ADDRESS} ?)*+")
_ADDRESS_LINES = _compile(rf"(?:(?:AD )?(?:{ADDRESS} ?)++\n|\.\n)++(?={TEXT}|\x02)")
_AD_LINES = _compile(rf"(?:AD (?:{ADDRESS}[ \n])++)++(?={ATS})")
_DAY_TIME = _compile(DAY_TIME)


def unwrap(upper: str, telegram: Telegram, warnings: list[str]) -> tuple[int, int]:
    """Fill in the telegram's envelope fields, and give the span of its text.

    ``upper`` is in upper case, with trimmed lines, single spaces and no blank lines.
    """
    end = _before_ending(upper)
    ended = end < len(upper)
    if ended and (usual := _USUAL.match(upper, 0, end)):
        (
            telegram.message_id,
            telegram.date_time,
            telegram.priority_indicator,
            telegram.primary_address,
            telegram.secondary_addresses,
            telegram.originator_date_time,
            telegram.originator,
        ) = usual.groups("")
        return usual.end(), end

    upper = upper[:end]
    at, started = _read_start(upper, warnings)
    at = _read_heading(upper, at, telegram, started=started)
    at = _read_addresses(upper, at, telegram, warnings, headed=at > 0)

    if (stx := upper.find(STX, at)) >= 0 and (at or not stx) and not _TEXT.match(upper, at):
        if stx > at:
            warnings.append(f"unread text in the envelope: {quote(upper[at:stx].strip())}")
        at = stx + 2
    if started and not ended:
        warnings.append("the ending signal is missing")
    return min(at, end), end


def _before_ending(upper: str) -> int:
    rest = upper.rstrip(ETX + "\n")
    if rest.endswith("NNNN"):
        last_line = rest[rest.rfind("\n") + 1 :]
        # A longer run of Ns on its own line is all signal; after a word, only four are.
        rest = rest[: -4 if last_line.strip("N") else -len(last_line)].rstrip(ETX + " \n")
    return len(rest)


def _read_start(upper: str, warnings: list[str]) -> tuple[int, bool]:
    if start := _START.match(upper):
        return start.end(), True
    late = _LATE_START.search(upper, 0, 100)
    if late and "\n" not in upper[: late.start()] and not _TEXT.match(upper):
        warnings.append(f"text before the start signal: {quote(upper[: late.start()])}")
        return late.start() + len("ZCZC "), True
    return 0, False


def _read_heading(upper: str, at: int, telegram: Telegram, *, started: bool) -> int:
    if started:
        if upper.startswith("\n", at) and _HEADING_LINE.match(upper, at + 1):
            at += 1
        found = _HEADING_END.search(upper, at)
        end = found.start() if found else len(upper)
    elif found := _UNSIGNALLED_HEADING.match(upper):
        end = found.end()
    else:
        return at

    # As in go-caatsm, the first two words count whatever their shape.
    words = [*upper[at:end].split(maxsplit=2), "", ""][:2]
    if len(longest := max(words, key=len)) > _LONGEST_HEADING_WORD:
        raise Unreadable(
            f"heading: expected a channel number and a time, such as TMQ2526 141605; "
            f"found {quote(longest)}",
            status="header_error",
        )
    telegram.message_id, telegram.date_time = words
    return end + upper.startswith("\n", end)


def _read_addresses(
    upper: str, at: int, telegram: Telegram, warnings: list[str], *, headed: bool
) -> int:
    first = _ADDRESS.match(upper, at)
    if first is None and (odd := _ODD_ADDRESS.match(upper, at)):
        # Many a sentence starts with a short word, so something else must show an envelope.
        line_end = upper.find("\n", odd.end() - 1)
        if _TO_ORIGIN.match(upper, odd.end()) or (
            headed and (len(odd[1]) == 2 or _TEXT.match(upper, line_end + 1))
        ):
            first = odd
            warnings.append(
                "address line: expected a priority and an address, such as FF ZBTJZPZX; "
                f"found {quote(odd[0].strip())}"
            )
    if first:
        telegram.priority_indicator, telegram.primary_address = first.groups()
        at = first.end()

    addresses: list[str] = []
    after = _read_origin(upper, at, telegram, addresses, unaddressed=not (first or headed))
    if after > at:
        # A relayed copy has a second address and origin, and the inner origin is the sender.
        if relay := _RELAY.match(upper, after):
            inner = _read_origin(upper, relay.end(), telegram, addresses)
            after = inner if inner > relay.end() else after
        if extra := _AD_LINES.match(upper, after):
            addresses += extra[0].split()
            after = extra.end()
        if not _DAY_TIME.fullmatch(telegram.originator_date_time):
            found = quote(telegram.originator_date_time)
            warnings.append(f"filing time: expected DDHHMM; found {found}")
    elif first:
        after = _read_without_origin(upper, at, addresses, warnings)

    if addresses:
        # Shorter words are the priority of a relayed copy, AD, or the dot between the two.
        addresses = [word for word in addresses if len(word) > 2]
        if not first and addresses:
            telegram.primary_address = addresses.pop(0)
        telegram.secondary_addresses = " ".join(addresses)
    if headed and not first:
        warnings.append("the address line is missing, or has no priority")
    return after


def _read_origin(
    upper: str, at: int, telegram: Telegram, addresses: list[str], *, unaddressed: bool = False
) -> int:
    """Read further addresses and the origin line, or nothing if no origin follows them."""
    found = _TO_ORIGIN.match(upper, at)
    if found is None:
        return at
    words, time, sender, sita_sender, sita_time = found.groups()
    if words and not words.endswith("\n") and ("\n" in words or upper[at - 1 : at] == "\n"):
        return at  # in the middle of a later line, it is text that resembles an origin
    if telegram.message_id and _SHORT_BULLETIN.match(upper, at):
        return at  # "SAEW KAWN 020100 RRA" resembles two addresses and an origin
    if unaddressed and (
        (words and not sita_sender)
        or len(sender or sita_sender) not in (7, 8)
        or not (time or sita_time)
    ):
        return at
    addresses += words.split()
    telegram.originator = sender or sita_sender
    telegram.originator_date_time = time or sita_time or ""

    end = found.end()
    if upper.startswith("\n", end):
        return end + 1
    # The rest of the line is optional heading data, unless a known kind of text begins in it or
    # no line follows.
    line_end = upper.find("\n", end)
    if text := _ANY_TEXT.search(upper, end, len(upper) if line_end < 0 else line_end):
        return text.start()
    return line_end + 1 if line_end >= 0 else end + upper.startswith(" ", end)


def _read_without_origin(upper: str, at: int, addresses: list[str], warnings: list[str]) -> int:
    if upper[at - 1] != "\n":
        if same_line := _ADDRESSES_ON_LINE.match(upper, at):
            addresses += same_line[0].split()
            at = same_line.end()
        line_end = upper.find("\n", at)
        text = _TEXT.search(upper, at, len(upper) if line_end < 0 else line_end)
        if text is None and line_end < 0:
            return at
        after = text.start() if text else line_end + 1
        if unread := upper[at:after].strip():
            warnings.append(f"unread text in the envelope: {quote(unread)}")
        at = after
    # Words of eight letters are addresses only if a known kind of text follows them.
    if lines := _ADDRESS_LINES.match(upper, at):
        addresses += lines[0].split()
        at = lines.end()
    return at
