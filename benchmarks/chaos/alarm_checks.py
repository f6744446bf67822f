"""What an alarm's life promises: one ticket, which hears of each step once and ends as it should.

Messages with one key are the steps of a life, in the order of `STEPS`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from benchmarks.chaos.alarms import PRIORITIES, STEPS
from benchmarks.chaos.history import Found, Seen, Sent, TicketState

_RISE, _REFIRE = 1, 3
_UNTOUCHED = TicketState(closed=False, priority=0)


class Life(NamedTuple):
    steps: list[int]
    arrivals: list[int]
    """In the input topic. Repeats in a row count as one."""
    owed: list[int]
    """The steps that the ticket must have heard of."""

    @property
    def is_undisturbed(self) -> bool:
        return self.owed == self.arrivals


def lives(sent: Sent, seen: Seen) -> Iterator[Life]:
    steps: defaultdict[int, list[int]] = defaultdict(list)
    entered: defaultdict[int, list[int]] = defaultdict(list)
    for number, key in enumerate(sent.keys):
        steps[key].append(number)
    for number in seen.entered:
        if 0 <= number < len(sent):
            entered[sent.keys[number]].append(number)
    dead = {letter.number for letter in seen.dead}
    for key, own in steps.items():
        if len(own) > 1:
            arrivals = [number for number, _ in groupby(entered[key])]
            # After a step that is missing, dead or out of turn, the rest may mean something else.
            pairs = zip(own, arrivals, strict=False)
            sound = takewhile(lambda it: it[0] == it[1] and it[0] not in dead, pairs)
            yield Life(own, arrivals, [number for number, _ in sound])


def allowance(sent: Sent, seen: Seen) -> dict[int, range]:
    """How many notes each step of a life may have.

    RabbitMQ gives a message no dependable id. If it delivers a clear and a firing again, nothing
    tells them from an alarm that has cleared and fired again.
    """
    allowed = {}
    for life in lives(sent, seen):
        most = Counter(life.arrivals)
        # Out of turn, the first critical firing can be news of both a rise and a refire.
        critical = [it for it in life.arrivals if life.steps.index(it) in (_RISE, _REFIRE)]
        most.update(it for it in critical[:1] if it not in life.owed)
        allowed |= {it: range(it in life.owed, times + 1) for it, times in most.items()}
    return allowed


def linked(sent: Sent, seen: Seen) -> Found:
    """Each alarm is in one ticket, which the dashboard names."""
    tickets: defaultdict[int, set[str]] = defaultdict(set)
    first = {key: number for number, key in reversed(list(enumerate(sent.keys)))}
    alarm_of = {number: first[key] for number, key in enumerate(sent.keys)}
    for number, ticket in seen.tickets.items():
        tickets[alarm_of.get(number, number)].add(ticket)
    left_to_a_person = {alarm_of.get(letter.number) for letter in seen.dead}
    for alarm in tickets.keys() | seen.links.keys():
        own, link = sorted(tickets[alarm]), seen.links.get(alarm)
        if len(own) > 1:
            yield "doubled", alarm, f"it is in the tickets {', '.join(own)}"
        elif own != [link] and (link or alarm not in left_to_a_person):
            yield "unlinked", alarm, f"its ticket is {own[0] if own else None}, its row's {link}"


def followed(sent: Sent, seen: Seen) -> Found:
    """Comments are in the order of the steps, and the last one decides the ticket's state."""
    place = {number: n for n, number in enumerate(dict.fromkeys(seen.effects))}
    for life in lives(sent, seen):
        told = [number for number in life.owed if number in place]
        if told != sorted(told, key=place.__getitem__):
            yield "misordered", life.steps[0], "its ticket heard of its steps in another order"
        if life.is_undisturbed and told and (ticket := seen.tickets[told[0]]) not in seen.planned:
            status, severity = STEPS[len(life.owed) - 1]
            wanted = TicketState(status != "ACTIVE", PRIORITIES[severity])
            if (found := seen.states.get(ticket)) != wanted:
                yield "wrong state", life.steps[0], f"ticket {ticket} is {found}, not {wanted}"
    for ticket in seen.planned:
        if seen.states[ticket] != _UNTOUCHED:
            yield "wrong state", 0, f"the maintenance ticket is {seen.states[ticket]}"


def refirings(sent: Sent, seen: Seen) -> int:
    """How many alarms fired, rose, cleared and fired again, as their tickets tell."""
    told = set(seen.effects)
    return sum(
        len(told.intersection(life.steps[: _REFIRE + 1])) > _REFIRE for life in lives(sent, seen)
    )
