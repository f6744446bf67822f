"""What an entry's records say about it, beyond its row in the index. No I/O."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from streamapp.deadletters.model import Detail, Entry, HistoryEvent
from streamapp.deadletters.parsing import decode, decode_letter
from streamapp.records import MAX_KEY, Action, DeadLetter, Resolution, as_text

EXCERPT = 120
_PAST_TENSE: dict[str, Any] = {"redrive": "redriven", "discard": "discarded", "restore": "restored"}


def detail_of(entry: Entry, records: Sequence[bytes]) -> Detail:
    """``records`` are the entry's own, and then the others that counted."""
    letter = decode_letter(records[0])
    failed = HistoryEvent(letter.received_at, "failed", note=letter.error)
    history = [failed, *_history(records[1:])]
    words = " ".join(letter.body[: 4 * EXCERPT].split())
    endings = {event.note.partition(":")[0] for event in history if event.what == "resolved"}
    entry = replace(
        entry,
        about=(letter.identity or [letter.message_id])[0][:MAX_KEY]
        or order_key_of(letter)
        or entry.message_id,
        excerpt=words if len(words) <= EXCERPT else words[: EXCERPT - 1] + "…",
        error_type=letter.error_type[:MAX_KEY],
        blocks=letter.blocks and entry.status == "open" and len(history) == 1,
        filtered=entry.status == "resolved" and endings == {"filtered"},
        last=history[-1] if len(history) > 1 else None,
    )
    return Detail(entry, letter, history)


def order_key_of(letter: DeadLetter) -> str:
    """Empty where the origin or the identity stands in for one."""
    key = as_text(base64.b64decode(letter.key_base64 or ""))[:MAX_KEY]
    return "" if key == letter.origin or key.startswith('["') else key


def _history(records: Sequence[bytes]) -> Iterator[HistoryEvent]:
    endings = set()
    for record in records:
        match decode(record):
            case Action() as it:
                yield HistoryEvent(
                    it.at, _PAST_TENSE[it.action], it.by, it.reason, it.force, bool(it.body)
                )
            case Resolution() as it:
                note = f"{it.outcome}: {it.result}" if it.result else it.outcome
                if note not in endings:  # a crash can repeat a resolution
                    endings.add(note)
                    yield HistoryEvent(it.at, "resolved", note=note)
