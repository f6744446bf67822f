"""What reading a telegram costs: ``python benchmarks/parser.py [--json]``.

Each figure is the process's CPU time for one telegram, in the best of several rounds over the
sample generator's traffic.
"""

import argparse
import io
import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from agents.telegrams import samples
from agents.telegrams.reading import fingerprint, order_key, parse, read, split, split_log
from agents.telegrams.reading.weather_groups import _decode

NOW = datetime(2025, 3, 14, 16, 5, tzinfo=UTC)


def microseconds(call: Callable[[Any], object], inputs: Sequence[Any], rounds: int) -> float:
    def one_round() -> float:
        started = time.process_time()
        for item in inputs:
            call(item)
        return time.process_time() - started

    return min(one_round() for _ in range(rounds)) / len(inputs) * 1e6


def parse_with_no_group_cached(body: bytes) -> None:
    _decode.cache_clear()
    parse(body, NOW)


def measure(count: int, rounds: int) -> dict[str, float]:
    cost = partial(microseconds, rounds=rounds)
    bodies = [samples.telegram(number, when=NOW) for number in range(count)]
    telegrams = [parse(body, NOW) for body in bodies]
    by_category = defaultdict(list)
    for body, telegram in zip(bodies, telegrams, strict=True):
        by_category[telegram.category].append(body)
    weather = by_category["METAR"] + by_category["TAF"]
    ats = sorted(set(bodies).difference(weather))

    parse_now = partial(parse, received_at=NOW)
    return {
        "parse, ATS mix": cost(parse_now, ats),
        **{f"parse, {name}": cost(parse_now, some) for name, some in sorted(by_category.items())},
        "parse, METAR of unseen groups": cost(parse_with_no_group_cached, by_category["METAR"]),
        "read, whole mix": cost(partial(read, received_at=NOW), bodies),
        "split": cost(split, bodies),
        "split_log": cost(lambda log: list(split_log(io.BytesIO(log))), [b"".join(bodies)]) / count,
        "order_key": cost(order_key, bodies),
        "fingerprint": cost(fingerprint, telegrams),
        "samples.telegram": cost(partial(samples.telegram, when=NOW), range(count)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="telegrams in a round")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.count < 200 or options.rounds < 1:
        parser.error("it takes one round of 200 telegrams to meet every type")
    costs = measure(options.count, options.rounds)
    if options.json:
        print(json.dumps({name: round(cost, 2) for name, cost in costs.items()}))
    else:
        for name, cost in costs.items():
            print(f"{name:32}{cost:7.1f} µs")


if __name__ == "__main__":
    main()
