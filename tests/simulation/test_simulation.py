"""Delivery passes the simulation, and the simulation notices when delivery is wrong."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.simulation.runs import failures
from benchmarks.simulation.scenario import Scenario
from streamapp.delivery import batch, dedup
from streamapp.delivery.batch import PartitionDelivery
from streamapp.delivery.intake import Intake
from streamapp.delivery.merging import Merger
from streamapp.delivery.parking import Parking, deletion
from streamapp.delivery.release import Releaser
from streamapp.delivery.unfinished import Unfinished

SEEDS = range(1000)
RARE = [5195, 8615, 8634, 9611, 18680, 32444, 88940]
"""Schedules that few others resemble, such as a freeze while a redrive and its repeat commit."""


@pytest.mark.parametrize("share", range(4))
def test_delivery_keeps_its_promises(share):
    assert list(failures([*SEEDS, *RARE][share::4])) == []


def test_merged_calls_keep_them_too(monkeypatch):
    """Few ordinary schedules have any, so these are all made to suit them."""
    drawn, merged, sizes = Scenario.drawn, Merger.merged, []
    suited = {"batches": True, "lanes": False, "partitions": 2, "workers": 1, "keys": 3}
    suited |= {"messages": 20}

    def counted(merger):
        sizes.append(len(merger.parts))
        return merged(merger)

    monkeypatch.setattr(Merger, "merged", counted)
    monkeypatch.setattr(Scenario, "drawn", lambda dice: dataclasses.replace(drawn(dice), **suited))
    assert list(failures(range(150))) == []
    assert sizes.count(2) >= 20


def test_a_seed_repeats_exactly_in_another_process():
    def stories(hash_seed, seeds):
        program = (
            "from benchmarks.simulation import runs, story\n"
            f"told = {{seed: list(story.story(runs.run(seed)[0])) for seed in {seeds}}}\n"
            "print(sorted(told.items()))"
        )
        return subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )

    assert stories("1", range(40)) == stories("2", range(39, -1, -1))


def markers_before_parking(patch):
    commit = PartitionDelivery._commit

    async def planted(self, items):
        await self._record(items)
        await commit(self, items)

    patch(PartitionDelivery, "_commit", planted)


def deleting_before_the_outcome_is_durable(patch):
    commit = PartitionDelivery._commit

    async def planted(self, items):
        done = [item for item in items if item.place and item.status == "done"]
        await self._write_entries([deletion(item.id) for item in done])
        await commit(self, items)

    patch(PartitionDelivery, "_commit", planted)


def deleting_with_no_release_or_sweep_after_it(patch):
    committed = Releaser.committed
    patch(Releaser, "committed", lambda self, items, changed: committed(self, items, []))
    patch(Releaser, "sweep", lambda self: None)


def parking_before_the_done_markers(patch):
    commit = PartitionDelivery._commit

    async def planted(self, items):
        await self._write_entries(self.parking.entries_for(items) if self.parking else [])
        await commit(self, items)

    patch(PartitionDelivery, "_commit", planted)


def freeing_before_a_redrive_is_parked(patch):
    commit = PartitionDelivery._commit

    async def planted(self, items):
        await self._record([], self.parking and self.parking.markers_for(items))
        await commit(self, items)

    patch(PartitionDelivery, "_commit", planted)


def markers_before_retries(patch):
    record = PartitionDelivery._record

    async def planted(self, items, freed=None):
        markers = batch.markers_for([item for item in items if item.status == "retry"])
        await self.delivery.confirmed(lambda: self.table.put(markers))
        await record(self, items, freed)

    patch(PartitionDelivery, "_record", planted)


def deleting_once_a_loose_retry_is_written(patch):
    """Only a frozen worker's late deletion shows it, so every schedule is given such a worker."""
    update, drawn = Parking._update, Scenario.drawn
    rare = {"ordering": "loose", "lanes": True, "workers": 2, "events": [], "bodies": []}
    rare |= {"write_faults": ["freeze"], "call_faults": ["transient", "down"]}

    def planted(self, item, own):
        return deletion(own.id) if item.status == "retry" else update(self, item, own)

    patch(Parking, "_update", planted)
    patch(Scenario, "drawn", lambda random: dataclasses.replace(drawn(random), **rare))


def acknowledging_past_an_unfinished_record(patch):
    patch(Unfinished, "oldest", lambda self, topic: None)


def ignoring_progress_markers(patch):
    apply = dedup._apply
    patch(dedup, "_apply", lambda item, done, progress: apply(item, done, None))


def a_redrive_at_the_end_of_the_line(patch):
    patch(Parking, "_place_it_repairs", lambda self, item: None)


def no_limit_on_unfinished_messages(patch):
    async def planted(self, topic):
        return 2**30

    patch(Intake, "_until_room", planted)


def no_limit_on_parked_messages(patch):
    patch(Intake, "_parking_is_full", lambda self: False)


def remembering_written_markers(patch):
    patch(dedup.Deduplicator, "written", lambda self, markers: None)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (markers_before_parking, "overtakes"),
        (deleting_before_the_outcome_is_durable, "is lost"),
        (deleting_with_no_release_or_sweep_after_it, "stuck"),
        (parking_before_the_done_markers, "overtakes"),
        (freeing_before_a_redrive_is_parked, "overtakes"),
        (markers_before_retries, "is lost"),
        (deleting_once_a_loose_retry_is_written, "is lost"),
        (acknowledging_past_an_unfinished_record, "is lost"),
        (ignoring_progress_markers, "is called again"),
        (a_redrive_at_the_end_of_the_line, "overtakes"),
        (no_limit_on_unfinished_messages, "max_unfinished"),
        (no_limit_on_parked_messages, "max_parked"),
        (remembering_written_markers, "memory still holds"),
    ],
)
def test_a_planted_fault_is_caught(plant, complaint, monkeypatch):
    plant(monkeypatch.setattr)
    assert any(complaint in failure for failure in failures(SEEDS))
