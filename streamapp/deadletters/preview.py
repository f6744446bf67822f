"""How a pipeline would read a body now, and what an edit changes in that. No handler runs."""

from collections.abc import Iterator, Sequence

import msgspec

from streamapp.deadletters.model import Change, Preview, Review
from streamapp.delivery.decode import read_records
from streamapp.delivery.item import Item
from streamapp.errors import PermanentError
from streamapp.pipeline import Pipeline
from streamapp.records import DeadLetter, LocalRecord, as_text
from streamapp.redaction import explain

_MOST_FIELDS = 2000
_MOST_SHOWN = 30
_LONGEST_VALUE = 300


def read(pipeline: Pipeline, letter: DeadLetter, body: bytes) -> list[Item]:
    return read_records(pipeline, [LocalRecord(None, body, letter.redriven().as_headers())])


def preview(pipeline: Pipeline, letter: DeadLetter, body: bytes) -> list[Preview]:
    return list(map(_reading, read(pipeline, letter, body)))


def review(pipeline: Pipeline, letter: DeadLetter, original: bytes | None, edit: bytes) -> Review:
    after = read(pipeline, letter, edit)
    before = [] if original is None else read(pipeline, letter, original)
    found = Review(list(map(_reading, after)), list(_refusals(after)))
    if original is None or len(before + after) != 2 or after[0].error or after[0].status:
        return found
    (old,), (new,) = before, after
    found.warnings += _moves(old, new)
    fields = _fields(new)
    if old.error or old.status:
        found.empty = [name for name, value in fields.items() if not value][:_MOST_SHOWN]
        return found
    # What differs between two readings of one body, such as a timing, is not the edit's doing.
    former, again = _fields(old), _fields(read(pipeline, letter, original)[0])
    changes = [
        Change(name, *(side.get(name, "")[:_LONGEST_VALUE] for side in (former, fields)))
        for name in former | fields
        if again.get(name, "") == former.get(name, "") != fields.get(name, "")
    ]
    found.changes = changes[:_MOST_SHOWN]
    found.more_changes = len(changes) - len(found.changes)
    if lost := [change.field for change in changes if not change.after]:
        more = f" and {len(lost) - 3:,} more" if len(lost) > 3 else ""
        found.warnings.append(f"The pipeline no longer finds {', '.join(lost[:3])}{more} in it.")
    return found


def _refusals(items: Sequence[Item]) -> Iterator[str]:
    def subject(count: int) -> str:
        return "It" if len(items) == 1 else f"{count:,} of its {len(items):,} messages"

    if count := sum(item.error is not None for item in items):
        yield f"{subject(count)} would fail again, as unreadable."
    if count := sum(item.status is not None for item in items):
        yield f"{subject(count)} would be filtered: the entry is closed, and nothing is done."


def _moves(old: Item, new: Item) -> Iterator[str]:
    """An order key can often be read from a body that cannot be decoded."""
    was, now = (as_text(" ".join(item.message.identity))[:_LONGEST_VALUE] for item in (old, new))
    if was and was != now:
        yield f"Its identity changes from {was} to {now or 'none'}, so it is another message."
    elif old.key not in (None, new.key, old.envelope.origin.encode()):
        key = "none" if new.key == new.envelope.origin.encode() else as_text(new.key)
        yield (
            f"Its order key changes from {as_text(old.key)} to {key}, so it is read as being "
            "about something else."
        )


def _fields(item: Item) -> dict[str, str]:
    """The decoded value, or else the JSON, as text by dotted name. An empty value is ``""``."""
    try:
        value = item.message.json if item.message.value is None else item.message.value
        pending = [("", msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=_attributes))]
    except (PermanentError, TypeError, ValueError, RecursionError):
        return {}
    fields: dict[str, str] = {}
    while pending and len(fields) < _MOST_FIELDS:
        name, value = pending.pop()
        if isinstance(value, dict) and value:
            pending += [(f"{name}.{key}", value[key]) for key in reversed(value)]
        elif not isinstance(value, bytes):  # a hash tells a person nothing
            empty = value in (None, "", [], (), {})
            fields[as_text(name[1:][:_LONGEST_VALUE]) or "value"] = "" if empty else as_text(value)
    return fields


def _attributes(value: object) -> object:
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    return getattr(value, "__dict__", None) or repr(value)


def _reading(item: Item) -> Preview:
    if item.error:
        return Preview("unreadable", [], explain(item.error), "")
    identity = [as_text(part) for part in item.message.identity]
    return Preview(
        "filtered" if item.status else "accepted", identity, "", _json(item.message.value)
    )


def _json(value: object) -> str:
    if value is None:
        return ""
    try:
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=repr)).decode()
    except (TypeError, ValueError, RecursionError):
        return as_text(repr(value))
