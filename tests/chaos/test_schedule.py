from itertools import islice

from benchmarks.chaos.ailments import AILMENTS
from benchmarks.chaos.installation import DELAYS
from benchmarks.chaos.schedule import LONG_OUTAGE, rounds

TARGETS = ["worker", "kafka", "nats", "postgres", "rabbitmq", "rt"]


def first(count, seed, **options):
    return list(islice(rounds(seed, TARGETS, **options), count))


def test_the_seed_decides_the_faults():
    assert first(20, seed=1) == first(20, seed=1) != first(20, seed=2)


def test_five_consecutive_seeds_give_every_server_a_long_outage():
    steps = [step for seed in range(11, 16) for each in first(3, seed) for step in each]
    assert {step.target for step in steps if step.kind == "long outage"} == set(TARGETS[1:])
    assert max(map(sum, DELAYS.values())) < LONG_OUTAGE


def test_two_consecutive_seeds_make_every_ailment_outlast_the_retries():
    steps = [step for seed in (7, 8) for each in first(12, seed) for step in each]
    long = {step.kind for step in steps if step.seconds == LONG_OUTAGE}
    assert long == {"long outage", *AILMENTS}


def test_nothing_else_touches_telegrams_while_a_kill_is_timed():
    for steps in first(100, seed=3):
        kinds = {(step.target, step.kind) for step in steps}
        if ("worker", "kill -9") in kinds and all(it.seconds < LONG_OUTAGE for it in steps):
            assert {step.target for step in steps} <= {"worker", "rabbitmq", "rt"}


def test_a_cluster_loses_its_leaders():
    kinds = {step.kind for steps in first(20, seed=1, cluster=True) for step in steps}
    assert {"leader killed", "leader stopped", "leader frozen"} <= kinds


def test_an_upgrade_run_goes_forward_and_back_in_turn_and_meets_no_ailment():
    kinds = [step.kind for steps in first(20, seed=1, upgrade=True) for step in steps]
    changes = [kind for kind in kinds if kind in ("upgrade", "rollback")]
    assert changes[:8] == ["upgrade", "rollback"] * 4
    assert AILMENTS.keys().isdisjoint(kinds)
