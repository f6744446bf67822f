"""The checker passes a sound run, and names each anomaly that is planted in it."""

from array import array

import pytest

from benchmarks.chaos.checker import ANOMALIES, check
from benchmarks.chaos.history import (
    PIPELINES,
    STRANGER,
    Ack,
    Dead,
    Fault,
    History,
    Kind,
    Lane,
    Retry,
    Sample,
    Seen,
)
from benchmarks.chaos.recovery import recoveries

GOOD, NEXT, OTHER_KEY, FLAKY, LAST, POISON, HOPELESS, UNKNOWN, FAILED = range(9)
TICKETED, FLAKY_ALARM, UNCLEAR, FILTERED, BAD_ALARM = range(5)
LANES = [Lane(it, name) for it in PIPELINES for name in ("bridge", "partition 0", "partition 1")]


class Run:
    """A sound run that has everything the promise allows: repeats, overtaking, an unclear write."""

    def __init__(self):
        self.history = History(
            dict.fromkeys(PIPELINES, 0.05), dict.fromkeys(PIPELINES, (1, 3)), start=0, end=100
        )
        self.history.faults.append(Fault("worker", "kill -9", 0, 30, 30))
        self.history.samples += [Sample(t, t, dict.fromkeys(LANES, t)) for t in range(100)]
        kinds = {FLAKY: Kind.FLAKY, POISON: Kind.POISON, HOPELESS: Kind.HOPELESS}
        acks = {UNKNOWN: Ack.UNKNOWN, FAILED: Ack.FAILED}
        for n in range(9):
            sent = self.history.sent["telegrams"]
            sent.add(kinds.get(n, Kind.GOOD), key=n == OTHER_KEY, time=n)
            sent.answer(n, acks.get(n, Ack.CONFIRMED))
        for kind in (Kind.GOOD, Kind.FLAKY, Kind.GOOD, Kind.NEEDLESS, Kind.POISON):
            sent = self.history.sent["alarms"]
            sent.answer(sent.add(kind, key=len(sent), time=0), Ack.CONFIRMED)

        poison = Dead(POISON, "p-0", "Unreadable", "binary data", [5])
        self.telegrams = Seen(
            entered=[GOOD, NEXT, FLAKY, GOOD, LAST, POISON, HOPELESS, OTHER_KEY],
            effects=[GOOD, NEXT, OTHER_KEY, FLAKY, LAST],
            dead=[poison, poison, Dead(HOPELESS, "h-0", "RaiseError", "refused", [6, 7, 10])],
            retries=[Retry(FLAKY, 3.01, [3])],
            attempts=[(FLAKY, 2.9), (FLAKY, 2.99), (FLAKY, 4.02)],
        )
        self.publish(OTHER_KEY, GOOD, NEXT, GOOD, LAST, FLAKY)
        self.alarms = Seen(
            entered=[TICKETED, FLAKY_ALARM, UNCLEAR, FILTERED, BAD_ALARM, BAD_ALARM],
            effects=[TICKETED, FLAKY_ALARM, UNCLEAR],
            dead=[
                Dead(UNCLEAR, "u-0", "UnclearOutcome", "may have been written", [1, 2, 5]),
                Dead(BAD_ALARM, "a-0", "TicketError", "no such alarm", [1]),
                Dead(BAD_ALARM, "b-0", "TicketError", "no such alarm", [2]),
            ],
            retries=[Retry(FLAKY_ALARM, 1, [1])],
            tickets={TICKETED: "7", FLAKY_ALARM: "8", UNCLEAR: "9"},
            links={TICKETED: "7", FLAKY_ALARM: "8"},
        )

    def publish(self, *numbers):
        self.telegrams.published = array("i", numbers)
        self.telegrams.published_ids = [b"id %d" % number for number in numbers]

    def stall(self, lane, start, end):
        for sample in self.history.samples[start:end]:
            sample.progress[lane] = start

    def found(self, **options):
        seen = {"telegrams": self.telegrams, "alarms": self.alarms}
        return {anomaly.name for anomaly in check(self.history, seen, **options)}


PLANTS = []


def plants(name):
    return lambda plant: PLANTS.append(pytest.param(name, plant, id=plant.__name__))


@plants("lost")
def a_telegram_without_a_row(run):
    run.telegrams.effects.remove(NEXT)
    run.publish(OTHER_KEY, GOOD, LAST, FLAKY)


@plants("lost")
def a_confirmed_telegram_that_never_reached_kafka(run):
    run.history.sent["telegrams"].answer(UNKNOWN, Ack.CONFIRMED)


@plants("lost")
def an_unconfirmed_telegram_that_got_no_further_than_kafka(run):
    run.telegrams.entered.append(UNKNOWN)


@plants("lost")
def poison_without_a_dead_letter(run):
    del run.telegrams.dead[:2]


@plants("lost")
def an_alarm_without_a_ticket(run):
    run.alarms.effects.remove(TICKETED)
    del run.alarms.tickets[TICKETED], run.alarms.links[TICKETED]


@plants("doubled")
def a_second_row(run):
    run.telegrams.effects.append(GOOD)


@plants("doubled")
def a_second_ticket(run):
    run.alarms.effects.append(UNCLEAR)


@plants("doubled")
def a_second_dead_letter_for_a_redelivered_telegram(run):
    run.telegrams.entered.append(POISON)
    run.telegrams.dead.append(run.telegrams.dead[0]._replace(id="q-0"))


@plants("doubled")
def more_dead_letters_than_deliveries_of_an_alarm(run):
    run.alarms.dead.append(run.alarms.dead[1]._replace(id="c-0"))


@plants("wrongly dead")
def a_good_telegram_that_an_outage_exhausted(run):
    run.telegrams.dead.append(Dead(NEXT, "n-0", "DependencyDown", "refused", [1, 2, 5]))


@plants("wrongly dead")
def a_telegram_given_up_with_an_attempt_left(run):
    run.telegrams.dead[2].failures.pop()


@plants("wrongly applied")
def a_ticket_for_a_filtered_alarm(run):
    run.alarms.effects.append(FILTERED)


@plants("unpublished")
def a_row_that_was_not_published(run):
    run.publish(OTHER_KEY, GOOD, LAST, FLAKY)


@plants("unlinked")
def a_ticket_that_the_dashboard_lacks(run):
    del run.alarms.links[TICKETED]


@plants("unlinked")
def a_link_to_another_ticket(run):
    run.alarms.links[UNCLEAR] = "7"


@plants("wrong id")
def a_repeat_with_another_id(run):
    run.telegrams.published_ids[3] = b"fresh"


@plants("wrong id")
def two_rows_with_one_id(run):
    run.telegrams.published_ids[2] = run.telegrams.published_ids[0]


@plants("misordered")
def two_telegrams_of_a_key_swapped(run):
    run.publish(OTHER_KEY, NEXT, GOOD, LAST, FLAKY)


@plants("misordered")
def a_retried_telegram_ahead_of_its_turn(run):
    run.publish(OTHER_KEY, GOOD, FLAKY, NEXT, LAST)


@plants("early retry")
def a_short_wait_in_the_attempt_history(run):
    run.telegrams.dead[2].failures[2] = 9.5


@plants("early retry")
def an_attempt_that_the_database_saw_too_soon(run):
    run.telegrams.attempts[2] = FLAKY, 3.5


@plants("phantom")
def a_row_from_nowhere(run):
    run.alarms.effects.append(STRANGER)


@plants("phantom")
def a_row_for_a_publish_that_failed(run):
    run.telegrams.effects.append(FAILED)
    run.publish(*run.telegrams.published, FAILED)


@plants("phantom")
def a_publish_without_a_row(run):
    run.publish(*run.telegrams.published, UNKNOWN)


@plants("stalled")
def one_bridge_that_never_resumes(run):
    run.stall(Lane("alarms", "bridge"), 30, 100)


@plants("slow recovery")
def one_partition_that_resumes_late(run):
    run.stall(Lane("telegrams", "partition 1"), 30, 51)


@plants("hung")
def a_worker_that_hung(run):
    run.history.hangs.append("worker1 outlived SIGTERM")


@plants("too little traffic")
def a_source_that_dried_up(run):
    run.history.rates["alarms"] = 2


@plants("too little traffic")
def traffic_without_retries(run):
    run.alarms.retries.clear()


def test_a_sound_run_passes():
    assert Run().found() == set()


@pytest.mark.parametrize(("name", "plant"), PLANTS)
def test_a_planted_anomaly_is_found_and_nothing_else(name, plant):
    run = Run()
    plant(run)
    assert run.found() == {name}


def test_every_anomaly_is_planted():
    assert {plant.values[0] for plant in PLANTS} == ANOMALIES.keys()


def test_an_attempt_may_be_made_again_after_its_worker_was_killed():
    run = Run()
    run.telegrams.attempts[2] = FLAKY, 3.5
    run.history.faults.append(Fault("worker", "kill -9", 1, 3.02, 3.02))
    assert run.found() == set()


def test_an_untimed_check_allows_a_slow_recovery_but_not_a_stall():
    run = Run()
    run.stall(Lane("telegrams", "partition 1"), 30, 90)
    assert run.found(timed=False) == set()
    run.stall(Lane("telegrams", "partition 1"), 30, 100)
    assert run.found(timed=False) == {"stalled"}


def test_an_overlapping_fault_gives_time_only_to_the_pipeline_that_it_touches():
    run = Run()
    run.history.faults.append(Fault("rabbitmq", "restart", 0, 29, 40))
    run.stall(Lane("alarms", "bridge"), 29, 70)
    run.stall(Lane("telegrams", "partition 0"), 30, 42)
    assert [(it.lane, it.seconds, it.limit) for it in recoveries(run.history)] == [
        (Lane("telegrams", "partition 0"), 12, 20),
        (Lane("alarms", "bridge"), 30, 35),
    ]
