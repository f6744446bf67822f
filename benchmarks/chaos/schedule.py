"""Turns a seed into rounds of faults.

The faults of a round overlap, on different targets. The next round waits until work has resumed,
so a stall always has a known set of causes.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

LONG_OUTAGE = 33.0
"""Longer than any pipeline's whole retry schedule."""
_LONG_EVERY = 7
# Those that go together trouble different pipelines, so that one's hold does not hide the other.
_LONG_AILMENTS = (
    {"postgres": "locked table"},
    {"nats": "full account", "rabbitmq": "memory alarm"},
    {"postgres": "revoked rights"},
    {"rt": "gateway's 404", "kafka": "produce quota"},
)

_NETWORK = ("refused", "cut", "delayed", "swallowed")
_KINDS = {
    "worker": (
        *("kill -9", "kill -9", "kill -9 of all", "SIGTERM", "freeze"),
        *("join", "rolling restart", "wiped store"),
    ),
    "kafka": ("restart", "kill -9", *_NETWORK, "half-open", "lost reply"),
    "postgres": ("restart", "kill -9", *_NETWORK, "half-open", "lost reply"),
    # No kill -9: a single NATS server may confirm what it has not yet written.
    "nats": ("restart", *_NETWORK, "half-open", "lost reply"),
    "rabbitmq": ("restart", "kill -9", *_NETWORK, "half-open"),
    "rt": ("kill -9", *_NETWORK, "lost reply", "lost reply"),
}
_IN_A_CLUSTER = ("leader killed",) * 4 + ("leader stopped", "leader frozen", *_NETWORK[1:])
_CHANCES = {"worker": 0.8, "kafka": 0.6, "postgres": 0.7, "nats": 0.9, "rabbitmq": 0.9, "rt": 0.9}
_SECONDS = {
    # Past the session timeout of a worker, or of a broker.
    "freeze": (11.0, 14.0),
    "leader frozen": (10.0, 12.0),
    "leader killed": (4.0, 10.0),
    # Between one worker and the next.
    "upgrade": (3.0, 5.0),
    "rollback": (3.0, 5.0),
    # The start itself takes some seconds more.
    "restart": (0.0, 1.0),
    "kill -9": (0.0, 1.0),
    "leader stopped": (0.0, 1.0),
}


@dataclass(frozen=True)
class Step:
    target: str
    kind: str
    after: float
    """Seconds into its round."""
    seconds: float
    seed: int
    """For the choices that are left, such as which worker."""


def rounds(
    seed: int, targets: Sequence[str], *, cluster: bool = False, upgrade: bool = False
) -> Iterator[list[Step]]:
    dice = random.Random(seed)
    kinds = _KINDS | ({"kafka": (*_IN_A_CLUSTER, "lost reply")} if cluster else {})
    # The last release makes no promise about servers that are unwell.
    for group in () if upgrade else _LONG_AILMENTS:
        kinds |= {target: (*kinds[target], ailment) for target, ailment in group.items()}
    chances = _CHANCES | ({"kafka": 1.0} if cluster else {})
    decks = {target: _deal(kinds[target], dice) for target in targets}
    if upgrade:
        chances["worker"], decks["worker"] = 1.0, _between_releases(decks["worker"])
    # In turn rather than by chance, so that a few consecutive seeds reach every server.
    servers = [target for target in targets if target != "worker"]
    outages = _in_turn([{server: "long outage"} for server in servers], seed)
    long_rounds = {2: outages} | ({} if upgrade else {4: _in_turn(_LONG_AILMENTS, seed)})

    def step(target: str, kind: str, after: float = 0.0) -> Step:
        seconds = dice.uniform(*_SECONDS.get(kind, (2.0, 6.0)))
        return Step(target, kind, after + dice.uniform(0, 2), seconds, dice.getrandbits(32))

    for number in itertools.count():
        if turns := long_rounds.get(number % _LONG_EVERY):
            long = next(turns)
            others = [target for target in targets if target not in long]
            yield [
                replace(step(target, long[target]), seconds=LONG_OUTAGE)
                for target in targets
                if target in long
            ] + [step(target, next(decks[target]), after) for after in (2, 18) for target in others]
            continue
        chosen = [target for target in targets if dice.random() < chances[target]] or ["worker"]
        steps = []
        if "worker" in chosen:
            chosen.remove("worker")
            steps.append(step("worker", next(decks["worker"])))
            if steps[0].kind == "kill -9":  # nothing else may stall telegrams, to time it alone
                chosen = [target for target in chosen if target in ("rabbitmq", "rt")]
        slow = steps and steps[0].kind not in ("SIGTERM", "join")
        steps += [step(target, next(decks[target])) for target in chosen]
        if slow:  # there is time for a second blow, which meets the recovery from the first
            quick = [it.target for it in steps if it.kind in (*_NETWORK, "lost reply")]
            steps += [step(target, dice.choice(_NETWORK), after=6) for target in quick]
        yield steps


def _between_releases(others: Iterator[str]) -> Iterator[str]:
    while True:
        yield from ("upgrade", "rollback", next(others), "upgrade", next(others), "rollback")


def _in_turn(choices: Sequence[dict[str, str]], seed: int) -> Iterator[dict[str, str]]:
    return itertools.islice(itertools.cycle(choices), 2 * seed % len(choices), None)


def _deal(kinds: Sequence[str], dice: random.Random) -> Iterator[str]:
    """Every kind has its turn before any has a second."""
    while True:
        yield from dice.sample(kinds, len(kinds))
