"""Compares what was sent with what was found, and names each anomaly. It touches no server."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

from benchmarks.chaos import alarm_checks, order_checks
from benchmarks.chaos.history import Ack, Dead, Found, History, Kind, Seen, Sent
from benchmarks.chaos.orders import has_a_receipt
from benchmarks.chaos.recovery import recoveries

ANOMALIES = {
    "lost": "confirmed, and has neither an effect nor a dead letter",
    "doubled": "two rows, tickets, comments or dead letters",
    "wrongly dead": "a good message is a dead letter, or one was given up too soon",
    "blamed": "a message spent an attempt on what ailed a server",
    "wrongly applied": "an effect of poison, of a needless alarm, or against a repair",
    "unpublished": "a row was not published, or its send did not arrive",
    "unlinked": "the dashboard does not name an alarm's ticket",
    "wrong state": "a ticket's status or priority is not what its alarm's last step asked for",
    "wrong id": "repeats differ in their id, or two rows share one",
    "misordered": "passed an earlier message of its key that was not waiting for a retry",
    "overtaken": "under strict ordering, a later message of its key went first",
    "unrepaired": "a dead letter was not brought to the end that the operator chose",
    "left parked": "the parked topic still holds it",
    "early retry": "tried again before its delay had passed",
    "phantom": "appeared, but was not sent",
    "stalled": "work never resumed after a fault",
    "slow recovery": "work resumed too late",
    "hung": "a worker stopped answering, or ignored SIGTERM",
    "crashed": "a worker exited, and no fault had told it to",
    "too little traffic": "the run proves nothing",
}

LEAST_TRAFFIC = 0.5
"""The share of the intended messages that must be confirmed."""
_ONCE = range(1, 2)
_CLOCK_SLACK = 0.01
_TAKEOVER = 10.0
"""How long after its fault a worker may yet lose its partitions: the session timeout."""
_SYMPTOMS = {
    "locked table": "lock|took more than",
    "revoked rights": "permission denied",
    "produce quota": "kafka",
    "full account": "quota|resource",
    "memory alarm": "blocks publishers|no confirm",
    "gateway's 404": "404",
}
_CHECK_TAKES = 5.0
"""A failure this close to an ailment's end may be followed by a check that passes."""


class Anomaly(NamedTuple):
    name: str
    detail: str


def check(history: History, seen: Mapping[str, Seen], *, timed: bool = True) -> list[Anomaly]:
    anomalies = [Anomaly("hung", hang) for hang in history.hangs]
    anomalies += [Anomaly("crashed", exit) for exit in history.exits]
    for kind in sorted(history.owed_faults - {fault.kind for fault in history.faults}):
        anomalies.append(Anomaly("too little traffic", f"the run had no time for its {kind}"))
    anomalies += _recovery(history, timed)
    for pipeline, sent in history.sent.items():
        found, delays = seen[pipeline], history.delays[pipeline]
        checks = [
            _phantoms(sent, found),
            _outcomes(sent, found, len(delays) + 1, are_alarms=pipeline == "alarms"),
            _retries(history, found, delays),
            _blame(history, found),
            *_own_checks(pipeline, history, found),
        ]
        anomalies += [
            Anomaly(name, f"{pipeline} {number}: {detail}")
            for each in checks
            for name, number, detail in each
        ]
        anomalies += _traffic(history, pipeline, found)
    return anomalies


def is_unclear(dead: Dead) -> bool:
    """A ticket may have been written, so the promise leaves the alarm to a person."""
    return dead.error_type == "UnclearOutcome"


def _own_checks(pipeline: str, history: History, seen: Seen) -> list[Found]:
    sent, rows = history.sent[pipeline], set(seen.effects)
    if pipeline == "alarms":
        return [
            _unwanted(sent, seen),
            alarm_checks.linked(sent, seen),
            alarm_checks.followed(sent, seen),
        ]
    if pipeline == "telegrams":
        dead = {dead.number for dead in seen.dead}
        publishes = _sends("publish", rows, seen.published, seen.published_ids, excused=dead)
        return [_unwanted(sent, seen), publishes, _order(sent, seen)]
    return [
        _sends("invoice", rows, seen.published, seen.published_ids),
        _sends("receipt", set(filter(has_a_receipt, rows)), seen.receipts, seen.receipt_ids),
        order_checks.repaired(sent, seen, history.repairs),
        order_checks.in_order(sent, seen, history.repairs),
    ]


def _phantoms(sent: Sent, seen: Seen) -> Found:
    places = {
        "the input topic": seen.entered,
        "a row or ticket": seen.effects,
        "the output": seen.published,
        "a dead letter": [dead.number for dead in seen.dead],
    }
    count = len(sent)
    for place, numbers in places.items():
        for number in numbers:
            if not 0 <= number < count or sent.acks[number] == Ack.FAILED:
                yield "phantom", number, f"in {place}"


def _outcomes(sent: Sent, seen: Seen, attempts: int, *, are_alarms: bool) -> Found:
    effects, entered = Counter(seen.effects), Counter(seen.entered)
    offered = set(seen.offered)
    allowance = alarm_checks.allowance(sent, seen) if are_alarms else {}
    # An entry that is written twice has one id, and is one dead letter to every reader.
    letters: defaultdict[int, dict[str, Dead]] = defaultdict(dict)
    for dead in seen.dead:
        letters[dead.number][dead.id] = dead

    for number, (kind, ack) in enumerate(zip(sent.kinds, sent.acks, strict=True)):
        applied = effects[number]
        if applied == 1 and kind == Kind.GOOD and number not in letters:
            continue
        own, allowed = list(letters.get(number, {}).values()), allowance.get(number, _ONCE)
        # An unconfirmed message that reached a topic is owed as much as any.
        owed = ack == Ack.CONFIRMED or number in entered or number in offered
        if owed and kind != Kind.NEEDLESS and applied < allowed[0] and not own:
            where = "reached" if number in entered else "never reached"
            yield "lost", number, f"it {where} the input topic"
        if applied > allowed[-1]:
            yield "doubled", number, f"{applied} rows, tickets or comments"
        # RabbitMQ gives a message no dependable id, so each delivery may leave a dead letter.
        if len(own) > (max(entered[number], 1) if are_alarms else 1):
            yield "doubled", number, f"{len(own)} dead letters"
        for dead in own:
            spent = kind == Kind.HOPELESS and len(dead.failures) == attempts
            if not (kind == Kind.POISON or spent or is_unclear(dead)):
                cause = f"{dead.error_type} after {len(dead.failures)} failures: {dead.error}"
                yield "wrongly dead", number, cause


def _unwanted(sent: Sent, seen: Seen) -> Found:
    count = len(sent)
    for number in seen.effects:
        if 0 <= number < count and sent.kinds[number] > Kind.FLAKY:
            yield "wrongly applied", number, f"it is {Kind(sent.kinds[number]).name.lower()}"


def _sends(
    what: str,
    owed: Set[int],
    arrived: Sequence[int],
    their_ids: Sequence[bytes],
    excused: Set[int] = frozenset(),
) -> Found:
    ids: dict[int, bytes] = {}
    owners: dict[bytes, int] = {}
    for number, id in zip(arrived, their_ids, strict=True):
        if ids.setdefault(number, id) != id or not id:
            yield "wrong id", number, f"its {what} came as {ids[number]!r} and as {id!r}"
        elif owners.setdefault(id, number) != number:
            yield "wrong id", number, f"{id!r} is also that of {owners[id]}"
    for number in owed - ids.keys() - excused:
        yield "unpublished", number, f"it has a row, but no {what}"
    for number in ids.keys() - owed:
        yield "phantom", number, f"its {what} has no row"


def _order(sent: Sent, seen: Seen) -> Found:
    """First publishes must follow first arrivals. A message that failed may be late, not early."""
    place = {number: n for n, number in enumerate(dict.fromkeys(seen.entered))}
    failed = {retry.number for retry in seen.retries} | {number for number, _ in seen.attempts}
    furthest: dict[int, int] = {}
    count = len(sent)
    for number in dict.fromkeys(seen.published):
        if number in place and 0 <= number < count:
            ahead = furthest.setdefault(key := sent.keys[number], number)
            if place[number] >= place[ahead]:
                furthest[key] = number
            elif number not in failed:
                yield "misordered", number, f"it was published after {ahead}"


def _retries(history: History, seen: Seen, delays: list[float]) -> Found:
    # By the workers' own account, which covers every retry that failed.
    for record in (*seen.retries, *seen.dead):
        for delay, (before, after) in zip(delays, pairwise(record.failures), strict=False):
            if after - before < delay - _CLOCK_SLACK:
                yield "early retry", record.number, f"after {after - before:.2f} of {delay:g} s"

    # By the database's. An attempt is rightly made again if its owner was lost before it could
    # note the failure, and a second copy of a message has a schedule of its own.
    takeovers = [it for it in history.faults if it.target in ("worker", "kafka")]
    offers: defaultdict[int, list[float]] = defaultdict(list)
    for number, at in seen.attempts:
        offers[number].append(at)
    copies = Counter(number for number in seen.entered if number in offers)
    records = Counter((retry.number, len(retry.failures)) for retry in seen.retries)
    repeated = {number for (number, _), count in records.items() if count > 1}
    for retry in seen.retries:
        if copies[retry.number] != 1 or retry.number in repeated:
            continue
        due = retry.failures[-1] + delays[len(retry.failures) - 1] - _CLOCK_SLACK
        for at in offers[retry.number]:
            excused = any(
                it.start <= at and retry.written <= it.end + _TAKEOVER for it in takeovers
            )
            if retry.written + _CLOCK_SLACK < at < due and not excused:
                yield "early retry", retry.number, f"the database saw it {due - at:.2f} s early"


def _blame(history: History, seen: Seen) -> Found:
    """Few ailments last until a dead letter, so the first step towards one counts too."""
    for fault in history.faults:
        if symptom := _SYMPTOMS.get(fault.kind):
            for retry in seen.retries:
                during = fault.start < retry.failures[-1] < fault.end - _CHECK_TAKES
                if during and re.search(symptom, retry.error, re.IGNORECASE):
                    yield "blamed", retry.number, f"{retry.error}, during {fault.name}"


def _recovery(history: History, timed: bool) -> Iterator[Anomaly]:
    for recovery in recoveries(history):
        after = f"{' '.join(recovery.track)} after {', '.join(it.name for it in recovery.faults)}"
        if recovery.seconds is None:
            yield Anomaly("stalled", after)
        elif timed and recovery.seconds > recovery.limit:
            yield Anomaly("slow recovery", f"{recovery.seconds:.1f} s for {after}")


def _traffic(history: History, pipeline: str, seen: Seen) -> Iterator[Anomaly]:
    sent, is_new = history.sent[pipeline], "orders" in history.sent
    confirmed = sent.acks.count(Ack.CONFIRMED)
    intended = history.rates[pipeline] * (history.end - history.start)
    if not confirmed or confirmed < LEAST_TRAFFIC * intended:
        yield Anomaly("too little traffic", f"{pipeline}: {confirmed:,} of {intended:,.0f}")
    elif not seen.retries:
        yield Anomaly("too little traffic", f"{pipeline}: nothing was retried")
    elif pipeline == "orders" and len({repair.verb for repair in history.repairs.values()}) < 3:
        yield Anomaly("too little traffic", "orders: not redriven, edited and discarded")
    elif pipeline == "alarms" and is_new and not alarm_checks.refirings(sent, seen):
        yield Anomaly("too little traffic", "alarms: none rose, cleared and fired again")
