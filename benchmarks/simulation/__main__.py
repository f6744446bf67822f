"""Runs many schedules of delivery under faults, or tells the story of one."""

import argparse
import multiprocessing
import os
import sys
import time
import traceback

from benchmarks.simulation.runs import failure, run
from benchmarks.simulation.story import story


def tell(seed: int) -> bool:
    world, error = run(seed)
    print(*story(world), sep="\n")
    if error:
        traceback.print_exception(error, file=sys.stdout)
    return not error


def search(seeds: range, jobs: int) -> bool:
    started, failed = time.monotonic(), 0
    with multiprocessing.Pool(jobs) as pool:
        for count, found in enumerate(pool.imap(failure, seeds, chunksize=50), 1):
            if found:
                failed += 1
                print(found, flush=True)
            if count % 10_000 == 0 or count == len(seeds):
                seconds = time.monotonic() - started
                print(f"{count:,} schedules in {seconds:.0f} s: {failed} failed", flush=True)
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--schedules", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, help="the first seed; default: 0")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: all cores")
    parser.add_argument("--seed", type=int, help="run only this one, and print every event")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.schedules)
    passed = search(seeds, options.jobs) if options.seed is None else tell(options.seed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
