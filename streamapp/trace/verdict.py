"""Says how a message stands, from its markers, its dead letters and the committed offsets."""

from collections.abc import Collection

from streamapp.deadletters.state import StateChanges
from streamapp.records import Action, Resolution
from streamapp.settings.bounds import in_words, moment
from streamapp.trace.evidence import Evidence, Marker
from streamapp.trace.model import Event, State

_CLOCKS = 2.0
"""How far the clocks that stamp a record and its marker may differ."""
_NO_REASON = "it left no marker, and the pipeline does not accept it"
_NO_MARKER = (
    "a worker has read it, and no marker names it. It was filtered or a duplicate under the "
    "settings of the time, unless markers were lost or the offsets were moved past it"
)


def conclude(
    evidence: Evidence, changes: StateChanges, others: Collection[Evidence], *, passed: bool
) -> tuple[State, Event | None]:
    """The state, and the event that closes the timeline. ``passed``: it has been dealt with."""
    envelope, written = evidence.latest.envelope, moment(evidence.written)
    if marker := evidence.marker:
        if marker.done.duplicate:
            return "duplicate", _duplicate(marker, "")
        return "done", Event(moment(marker.first_written), "done", marker.done.result or "")
    ended = _as_dead_letter(evidence, changes)
    if evidence.filtered and ended in (None, "filtered"):
        return "filtered", evidence.filtered
    if ended == "duplicate" and evidence.twin:
        return ended, _duplicate(evidence.twin, evidence.twin.done.origin)
    if ended in ("done", "duplicate", "filtered"):
        return ended, Event(changes.counted[-1][0].changed_at, ended, "")
    if ended:
        return ended, None
    if evidence.parked:
        return "parked", evidence.parked
    if passed:
        return _without_marker(evidence, others)
    if envelope.attempt > 1:
        due = in_words(moment(envelope.due))
        return "waiting", Event(written, "waiting", f"attempt {envelope.attempt} is due at {due}")
    return "redriven" if envelope.redrive else "queued", None


def _without_marker(evidence: Evidence, others: Collection[Evidence]) -> tuple[State, Event]:
    """Only a duplicate, and a message that is filtered with no reason, leave none of their own."""
    item, written = evidence.latest, moment(evidence.written)
    earlier = [other for other in others if other.rank < evidence.rank]
    later, twin = [other for other in others if other.rank > evidence.rank], evidence.twin
    if twin and any(other.marker and other.marker.done == twin.done for other in later):
        twin = None  # the work was done for a later arrival
    copies = [other.marker for other in earlier if other.first.message.body == item.message.body]
    for marker in (twin, *copies):
        if marker and _was_written_for(marker, evidence):
            return "duplicate", _duplicate(marker, marker.done.origin)
    kin = [other.marker for other in earlier if item.key and other.first.key == item.key]
    # An earlier message of its key, whose marker was written again, may have been its original.
    doubt = any(
        marker and marker.last_written > marker.first_written and _was_written_for(marker, evidence)
        for marker in kin
    )
    if item.status == "filtered" and not doubt:
        reason = f"no reason was recorded. Today {item.reason}" if item.reason else _NO_REASON
        return "filtered", Event(written, "filtered", reason)
    return "unknown", Event(written, "unknown", _NO_MARKER)


def _was_written_for(marker: Marker, evidence: Evidence) -> bool:
    return marker.last_written >= evidence.written - _CLOCKS


def _duplicate(marker: Marker, original: str) -> Event:
    text = f"of {original}" if original else "it was stored already"
    return Event(moment(marker.first_written), "duplicate", text)


def _as_dead_letter(evidence: Evidence, changes: StateChanges) -> State | None:
    if not changes.counted:
        return None
    state, (_, last, _) = changes.counted[-1]
    if isinstance(last, Resolution):
        return last.outcome  # its marker has expired, or an edit made several messages of it
    if state.status == "redriving":
        arrived = isinstance(last, Action) and evidence.latest.envelope.repairs == last.id
        return None if arrived else "redriven"
    return "discarded" if state.status == "discarded" else "dead"
