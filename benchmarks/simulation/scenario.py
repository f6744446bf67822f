"""What a seed decides before the run: the pipeline, its settings and the kinds of trouble."""

from dataclasses import dataclass
from functools import cache
from random import Random

from streamapp.pipeline import Ordering, Pipeline
from streamapp.settings.model import KafkaSettings, Settings
from streamapp.settings.pipeline import LaneSettings, PipelineSettings, RetrySettings
from streamapp.settings.plans import Plan

TIMEOUT = 1.5
MOST_PARTS = 3

WRITE_FAULTS = ("crash", "freeze", "unconfirmed", "rebalance")
CALL_FAULTS = ("transient", "permanent", "slow", "hang", "deaf", "down", "later")
BODIES = ("repeat", "twin", "split", "poison", "keyless", "filtered")
EVENTS = (
    *("crash", "freeze", "rebalance", "compact", "reset_offsets", "recreate_input", "go_loose"),
    *("outage", "fail_lane", "hurry", "give_up"),
)


@dataclass
class Scenario:
    """Each run has only some kinds of trouble, so that no kind always hides another."""

    ordering: Ordering
    lanes: bool
    batches: bool
    restores: bool
    partitions: int
    workers: int
    keys: int
    messages: int
    settings: dict
    bodies: list[str]
    call_faults: list[str]
    write_faults: list[str]
    events: list[str]

    @classmethod
    def drawn(cls, random: Random) -> "Scenario":
        def some(kinds: tuple[str, ...]) -> list[str]:
            return [kind for kind in kinds if random.random() < 0.5]

        pick = random.choice
        return cls(
            ordering=pick(["loose", "retries", "retries", "strict", "strict", "strict"]),
            lanes=pick([False, True]),
            batches=pick([False, False, True]),
            restores=pick([False, False, True]),
            partitions=pick([1, 1, 2]),
            workers=pick([1, 2]),
            keys=pick([1, 2, 3]),
            messages=random.randint(3, 10),
            settings={
                "concurrency": pick([1, 2, 16]),
                "batch_size": pick([2, 1000]),
                "rate_limit": pick([None, None, None, 20]),
                "brake": pick([None, None, None, 2]),
                "max_unfinished": pick([3000, 8000, 2**20]),
                "max_parked": pick([1, 1500, 2**30, 2**30]),
                "retry": RetrySettings(backoff=[0.1, 0.4], max_deliver=pick([1, 2, 3])),
                "lanes": LaneSettings(
                    concurrency=pick([1, 4]),
                    rate_limit=pick([None, None, 10]),
                    max_hold=pick([1.0, 86400.0]),
                ),
            },
            bodies=some(BODIES),
            call_faults=some(CALL_FAULTS) or ["transient"],
            write_faults=some(WRITE_FAULTS),
            events=some(EVENTS),
        )

    def plan(self, ordering: Ordering, needs: list) -> Plan:
        """With no handler yet. The limits are below what the settings allow, to be reached."""
        pipeline = Pipeline(
            "simulated",
            identity=lambda message: message.json["id"],
            needs=needs,
            accept=_accept,
            order_key=lambda message: message.json["key"],
            ordering=ordering,
            lane=(lambda message: message.json["lane"]) if self.lanes else None,
            split=lambda body: body.split(b"\n"),
        )
        options = _defaults().model_copy(update=self.settings)
        return Plan(pipeline, options, _installation(self.partitions))


def _accept(message) -> bool:
    if message.json["kind"] == "poison":
        raise ValueError("poison")
    return message.json["kind"] != "filtered"


@cache
def _defaults() -> PipelineSettings:
    return PipelineSettings(timeout=TIMEOUT)


@cache
def _installation(partitions: int) -> Settings:
    return Settings(kafka=KafkaSettings(partitions=partitions))
