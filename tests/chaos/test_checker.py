"""The checker passes a sound run, and names each anomaly that is planted in it."""

from array import array

import pytest

from benchmarks.chaos.checker import ANOMALIES, check
from benchmarks.chaos.history import (
    STRANGER,
    Ack,
    Dead,
    Fault,
    History,
    Kind,
    Repair,
    Retry,
    Sample,
    Seen,
    TicketState,
    Track,
)
from benchmarks.chaos.recovery import recoveries

GOOD, NEXT, OTHER_KEY, FLAKY, LAST, POISON, HOPELESS, UNKNOWN, FAILED = range(9)
TICKETED, FLAKY_ALARM, UNCLEAR, FILTERED, BAD_ALARM, ROSE, CLEARED, REFIRED = range(8)
PAID, RETRIED, REDRIVEN, EDITED, DISCARDED, SHIPPED, OTHER_ORDER, UNANSWERED = range(8)
PIPELINES = ("telegrams", "alarms", "orders")
TRACKS = [Track(it, name) for it in PIPELINES for name in ("bridge", "partition 0", "partition 1")]


class Run:
    """A sound run that has everything the promise allows: repeats, overtaking, an unclear write."""

    def __init__(self):
        self.history = History(
            dict.fromkeys(PIPELINES, 0.05), dict.fromkeys(PIPELINES, (1, 3)), start=0, end=100
        )
        self.history.faults.append(Fault("worker", "kill -9", 0, 30, 30))
        self.history.samples += [Sample(t, t, dict.fromkeys(TRACKS, t)) for t in range(100)]
        kinds = {FLAKY: Kind.FLAKY, POISON: Kind.POISON, HOPELESS: Kind.HOPELESS}
        acks = {UNKNOWN: Ack.UNKNOWN, FAILED: Ack.FAILED}
        for n in range(9):
            sent = self.history.sent["telegrams"]
            sent.add(kinds.get(n, Kind.GOOD), key=n == OTHER_KEY, time=n)
            sent.answer(n, acks.get(n, Ack.CONFIRMED))
        for kind in (Kind.GOOD, Kind.FLAKY, Kind.GOOD, Kind.NEEDLESS, Kind.POISON):
            sent = self.history.sent["alarms"]
            sent.answer(sent.add(kind, key=len(sent), time=0), Ack.CONFIRMED)
        for _ in (ROSE, CLEARED, REFIRED):
            sent.answer(sent.add(Kind.GOOD, key=FLAKY_ALARM, time=0), Ack.CONFIRMED)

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
            effects=[TICKETED, FLAKY_ALARM, UNCLEAR, ROSE, CLEARED, REFIRED],
            dead=[
                Dead(UNCLEAR, "u-0", "UnclearOutcome", "may have been written", [1, 2, 5]),
                Dead(BAD_ALARM, "a-0", "TicketError", "no such alarm", [1]),
                Dead(BAD_ALARM, "b-0", "TicketError", "no such alarm", [2]),
            ],
            retries=[Retry(FLAKY_ALARM, 1, [1])],
            tickets={TICKETED: "7", FLAKY_ALARM: "8", UNCLEAR: "9"},
            links={TICKETED: "7", FLAKY_ALARM: "8"},
            states={"7": TicketState(False, 0), "8": TicketState(False, 100)},
            planned={"7"},
        )
        self.alarms.entered += [ROSE, CLEARED, CLEARED, REFIRED]
        self.alarms.tickets |= dict.fromkeys((ROSE, CLEARED, REFIRED), "8")

        self.add_orders()

    def add_orders(self):
        kinds = {RETRIED: Kind.FLAKY, REDRIVEN: Kind.HOPELESS}
        kinds |= dict.fromkeys((EDITED, DISCARDED), Kind.POISON)
        sent = self.history.sent["orders"]
        for n in range(8):
            sent.add(kinds.get(n, Kind.GOOD), key=n == OTHER_ORDER, time=n)
            sent.answer(n, Ack.UNKNOWN if n == UNANSWERED else Ack.CONFIRMED)
        self.history.repairs = {
            REDRIVEN: Repair("redrive", 10),
            EDITED: Repair("edit", 20),
            DISCARDED: Repair("discard", 30),
        }
        self.orders = Seen(
            offered=[*range(7), PAID],
            entered=[*range(3), *range(7), PAID],
            finished={OTHER_ORDER: 6, PAID: 1, RETRIED: 3, REDRIVEN: 11, EDITED: 21, SHIPPED: 31},
            edited={EDITED},
            dead=[
                Dead(REDRIVEN, "r-0", "TransientError", "refused", [3, 4, 7]),
                Dead(EDITED, "e-0", "ValidationError", "not a number", [12]),
                Dead(DISCARDED, "d-0", "PermanentError", "negative", [22]),
            ],
            retries=[Retry(RETRIED, 2, [2])],
            receipts=[PAID, PAID],
            receipt_ids=[b"receipt", b"receipt"],
        )
        self.apply(*self.orders.finished)

    def apply(self, *numbers):
        self.orders.effects = list(numbers)
        self.invoice(*numbers, PAID)

    def invoice(self, *numbers):
        self.orders.published = list(numbers)
        self.orders.published_ids = [b"id %d" % number for number in numbers]

    def publish(self, *numbers):
        self.telegrams.published = array("i", numbers)
        self.telegrams.published_ids = [b"id %d" % number for number in numbers]

    def clear_again(self):
        number = self.history.sent["alarms"].add(Kind.GOOD, key=FLAKY_ALARM, time=0)
        self.history.sent["alarms"].answer(number, Ack.CONFIRMED)
        self.alarms.entered.append(number)
        return number

    def stall(self, track, start, end):
        for sample in self.history.samples[start:end]:
            sample.progress[track] = start

    def found(self, **options):
        seen = {"telegrams": self.telegrams, "alarms": self.alarms, "orders": self.orders}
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


@plants("blamed")
def an_attempt_spent_on_a_revoked_right(run):
    run.history.faults.append(Fault("postgres", "revoked rights", 1, 40, 60))
    run.telegrams.retries.append(Retry(LAST, 50, [50], "permission denied for table telegrams"))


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


@plants("doubled")
def a_second_comment_for_a_repeated_clear(run):
    run.alarms.effects.append(CLEARED)


@plants("doubled")
def a_second_ticket_for_an_alarm_that_fired_again(run):
    run.alarms.tickets[REFIRED] = "10"


@plants("lost")
def a_last_clear_without_its_comment(run):
    run.clear_again()
    run.alarms.states["8"] = TicketState(True, 100)


@plants("misordered")
def a_comment_on_a_clear_after_that_on_the_next_firing(run):
    run.alarms.effects[-2:] = REFIRED, CLEARED


@plants("wrong state")
def a_ticket_left_resolved_while_its_alarm_fires(run):
    run.alarms.states["8"] = TicketState(True, 100)


@plants("wrong state")
def a_ticket_left_open_after_its_alarm_cleared(run):
    run.alarms.effects.append(run.clear_again())


@plants("wrong state")
def a_priority_that_never_rose(run):
    run.alarms.states["8"] = TicketState(False, 50)


@plants("wrong state")
def a_resolved_maintenance_ticket(run):
    run.alarms.states["7"] = TicketState(True, 0)


@plants("too little traffic")
def alarms_that_never_fired_again(run):
    run.history.sent["alarms"].acks[REFIRED] = Ack.UNKNOWN
    run.alarms.entered.remove(REFIRED)
    run.alarms.effects.remove(REFIRED)
    run.alarms.states["8"] = TicketState(True, 100)


@plants("lost")
def an_unconfirmed_event_that_the_bridge_passed_over(run):
    run.orders.offered.append(UNANSWERED)


@plants("doubled")
def an_event_applied_twice(run):
    run.orders.effects.append(PAID)


@plants("wrongly dead")
def a_good_event_that_the_operator_had_to_redrive(run):
    run.orders.dead.append(Dead(PAID, "p-0", "TimeoutError", "", [1, 2, 5]))
    run.history.repairs[PAID] = Repair("redrive", 6)


@plants("wrongly applied")
def a_row_for_a_discarded_event(run):
    run.apply(OTHER_ORDER, PAID, RETRIED, REDRIVEN, EDITED, DISCARDED, SHIPPED)


@plants("wrongly applied")
def a_row_that_a_failed_call_left(run):
    run.orders.edited.clear()


@plants("overtaken")
def a_row_ahead_of_a_retry(run):
    run.orders.effects = [OTHER_ORDER, PAID, REDRIVEN, RETRIED, EDITED, SHIPPED]


@plants("overtaken")
def an_edit_that_lost_its_place(run):
    run.apply(OTHER_ORDER, PAID, RETRIED, REDRIVEN, SHIPPED, EDITED)


@plants("overtaken")
def a_row_while_a_dead_letter_awaited_its_discard(run):
    run.orders.finished[SHIPPED] = 29


@plants("overtaken")
def two_invoices_swapped(run):
    run.invoice(OTHER_ORDER, RETRIED, PAID, REDRIVEN, EDITED, SHIPPED)


@plants("unpublished")
def a_committed_invoice_that_never_left(run):
    run.invoice(OTHER_ORDER, PAID, RETRIED, EDITED, SHIPPED)


@plants("unpublished")
def a_committed_receipt_that_never_left(run):
    run.orders.receipts, run.orders.receipt_ids = [], []


@plants("phantom")
def an_invoice_of_a_call_that_rolled_back(run):
    run.invoice(OTHER_ORDER, PAID, RETRIED, REDRIVEN, EDITED, DISCARDED, SHIPPED)


@plants("wrong id")
def an_invoice_sent_again_under_another_id(run):
    run.orders.published_ids[-1] = b"fresh"


@plants("unrepaired")
def a_redrive_that_came_to_nothing(run):
    run.apply(OTHER_ORDER, PAID, RETRIED, EDITED, SHIPPED)


@plants("unrepaired")
def a_dead_letter_that_never_heard_of_its_outcome(run):
    run.orders.unsettled.append((EDITED, "redriving"))


@plants("left parked")
def an_entry_that_outlived_its_message(run):
    run.orders.parked.append((SHIPPED, "behind"))


@plants("crashed")
def a_worker_that_exited_by_itself(run):
    run.history.exits.append("worker1 at 10:00:00, with 1")


@plants("too little traffic")
def an_upgrade_run_that_never_rolled_back(run):
    run.history.owed_faults = {"kill -9", "rollback"}


@plants("too little traffic")
def an_operator_who_never_edited(run):
    run.history.repairs[EDITED] = Repair("redrive", 20)
    run.orders.edited.clear()


@plants("stalled")
def one_bridge_that_never_resumes(run):
    run.stall(Track("alarms", "bridge"), 30, 100)


@plants("slow recovery")
def one_partition_that_resumes_late(run):
    run.stall(Track("telegrams", "partition 1"), 30, 51)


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


def test_a_message_may_fail_for_its_own_reason_while_a_server_is_unwell():
    run = Run()
    run.history.faults.append(Fault("postgres", "revoked rights", 1, 40, 60))
    run.orders.retries.append(Retry(RETRIED, 50, [49, 50], "the fault run refuses it for now"))
    assert run.found() == set()


def test_a_clear_and_a_firing_that_are_both_delivered_again_may_be_told_again_once():
    run = Run()
    run.alarms.entered += [CLEARED, REFIRED]
    run.alarms.effects += [CLEARED, REFIRED]
    assert run.found() == set()
    run.alarms.effects.append(REFIRED)
    assert run.found() == {"doubled"}


def test_a_firing_may_also_be_told_as_a_rise_that_never_arrived():
    run = Run()
    run.history.sent["alarms"].acks[ROSE] = Ack.UNKNOWN
    run.alarms.entered.remove(ROSE)
    run.alarms.effects[-3:] = CLEARED, REFIRED, REFIRED
    assert run.found() == {"too little traffic"}  # since this was its only life
    run.alarms.effects.append(REFIRED)
    assert run.found() == {"too little traffic", "doubled"}


def test_a_rise_that_arrives_after_the_clear_may_also_be_told_as_a_firing():
    run = Run()
    run.alarms.entered[-4:] = CLEARED, ROSE, REFIRED
    run.alarms.effects[-3:] = CLEARED, ROSE, ROSE
    assert run.found() == {"too little traffic"}
    run.alarms.effects.append(ROSE)
    assert run.found() == {"too little traffic", "doubled"}


def test_an_untimed_check_allows_a_slow_recovery_but_not_a_stall():
    run = Run()
    run.stall(Track("telegrams", "partition 1"), 30, 90)
    assert run.found(timed=False) == set()
    run.stall(Track("telegrams", "partition 1"), 30, 100)
    assert run.found(timed=False) == {"stalled"}


def test_an_overlapping_fault_gives_time_only_to_the_pipeline_that_it_touches():
    run = Run()
    run.history.faults.append(Fault("rabbitmq", "restart", 0, 29, 40))
    run.stall(Track("alarms", "bridge"), 29, 70)
    run.stall(Track("telegrams", "partition 0"), 30, 42)
    assert [(it.track, it.seconds, it.limit) for it in recoveries(run.history)] == [
        (Track("telegrams", "partition 0"), 12, 20),
        (Track("alarms", "bridge"), 30, 35),
        (Track("orders", "bridge"), 2, 35),
    ]
