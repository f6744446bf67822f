"""What a dead-letter topic means: the state that its records leave, read in order. No I/O.

discarded <--discard/reopen--> open --redrive--> redriving --> resolved or failed_again
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from streamapp.deadletters.model import Status
from streamapp.deadletters.parsing import Parsed
from streamapp.records import Action, DeadLetter, Resolution, Sent

MOVES: dict[str, tuple[Status, Status]] = {
    "redrive": ("open", "redriving"),
    "discard": ("open", "discarded"),
    "restore": ("discarded", "open"),
}
PRUNED = "pruned:"
"""Goes before the status of an entry of which only a stub is left."""


class EntryState(Struct, gc=False):
    position: int
    status: str
    actions: int
    unsent: bool
    """Its redrive, or a discard that frees its key, is decided and not known to have been sent."""
    changed_at: datetime


class Reopened(Exception):
    """An entry was reopened just as it was pruned, so only the topic still has its content."""


def ids_in(batch: Iterable[Parsed]) -> Iterator[str]:
    for _, fact, _ in batch:
        if isinstance(fact, Sent):
            yield from (*fact.ids, *fact.discards)
            continue
        yield fact.id
        if isinstance(fact, DeadLetter) and fact.repairs:
            yield fact.repairs


class StateChanges:
    """One batch's changes. ``states`` must hold every known entry that the batch names."""

    def __init__(self, states: dict[str, EntryState], batch: Iterable[Parsed]) -> None:
        self.states = states
        self.new: dict[str, DeadLetter] = {}
        self.changed: set[str] = set()
        self.counted: list[tuple[EntryState, Parsed]] = []
        self.trend: Counter[int] = Counter()
        """The change in open entries, by minute."""
        for parsed in batch:
            match fact := parsed.fact:
                case DeadLetter():
                    counts = self._letter(fact, parsed.position)
                case Action():
                    counts = self._action(fact)
                case Resolution():
                    counts = self._end(fact.id, "resolved", fact.at)
                case Sent():
                    self._sent(fact)
                    continue
            if counts:
                self.counted.append((states[fact.id], parsed))

    def _letter(self, letter: DeadLetter, position: int) -> bool:
        if letter.id in self.states:
            return False  # written again after a crash or a rewind: the first stands
        self._end(letter.repairs, "failed_again", letter.received_at)
        self.states[letter.id] = EntryState(position, "", 0, False, letter.received_at)
        self.new[letter.id] = letter
        self._move(letter.id, "open", letter.received_at)
        return True

    def _action(self, action: Action) -> bool:
        state, (before, after) = self.states.get(action.id), MOVES[action.action]
        if state is None or state.actions != action.expects:
            return False
        if state.status == PRUNED + before:
            raise Reopened
        if state.status != before:
            return False
        state.actions += 1
        self._move(action.id, after, action.at)
        state.unsent |= action.unblocks and after == "discarded"
        return True

    def _end(self, id: str, status: Status, at: datetime) -> bool:
        state = self.states.get(id)
        if state is None or state.status.startswith(PRUNED):
            return False
        # An edited body may split into several messages. One that fails outweighs the rest.
        if state.status not in (status, "failed_again"):
            self._move(id, status, at)
        return True

    def _sent(self, sent: Sent) -> None:
        for status, ids in (("redriving", sent.ids), ("discarded", sent.discards)):
            for id in ids:
                if (state := self.states.get(id)) and state.unsent and state.status == status:
                    state.unsent = False
                    self.changed.add(id)

    def _move(self, id: str, status: Status, at: datetime) -> None:
        state = self.states[id]
        if change := (status == "open") - (state.status == "open"):
            self.trend[int(at.timestamp() // 60)] += change
        state.status, state.unsent, state.changed_at = status, status == "redriving", at
        self.changed.add(id)
