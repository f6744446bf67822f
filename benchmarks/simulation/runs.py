"""Runs schedules by their seeds."""

import logging
from collections.abc import Iterable, Iterator

from benchmarks.simulation.world import World


def run(seed: int) -> tuple[World, Exception | None]:
    """The world as it ended, and what went wrong in it."""
    world, before = World(seed), logging.root.manager.disable
    logging.disable()
    try:
        world.run()
    except Exception as error:
        return world, error
    finally:
        logging.disable(before)
    return world, None


def failure(seed: int) -> str | None:
    _, error = run(seed)
    return error and f"scripts/simulate --seed {seed}  # {type(error).__name__}: {error}"


def failures(seeds: Iterable[int]) -> Iterator[str]:
    return filter(None, map(failure, seeds))
