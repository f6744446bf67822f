"""What strict ordering and transactions promise, from the source topic to each effect and send."""

from collections.abc import Iterable, Mapping

from benchmarks.chaos.history import Found, Kind, Repair, Seen, Sent


def repaired(sent: Sent, seen: Seen, repairs: Mapping[int, Repair]) -> Found:
    """Each event ends as its repair says, and nothing is left waiting."""
    applied, dead = set(seen.effects), {letter.number for letter in seen.dead}
    for number in dead | applied:
        if not 0 <= number < len(sent):
            continue
        verb = repairs[number].verb if number in repairs else None
        is_sound = sent.kinds[number] in (Kind.GOOD, Kind.FLAKY)
        if number not in applied:
            if verb != "discard":
                yield "unrepaired", number, f"it has no row after {verb or 'no repair'}"
        elif verb == "discard" or not (verb or is_sound):
            yield "wrongly applied", number, f"it has a row after {verb or 'no repair'}"
        elif (number in seen.edited) != (verb == "edit"):
            yield "wrongly applied", number, "its row is of another body"
    for number, status in seen.unsettled:
        yield "unrepaired", number, f"its dead letter is still {status}"
    for number, entry in seen.parked:
        yield "left parked", number, entry


def in_order(sent: Sent, seen: Seen, repairs: Mapping[int, Repair]) -> Found:
    """Rows and first sends follow the source topic, and none passes an open dead letter."""
    offered = [number for number in dict.fromkeys(seen.offered) if 0 <= number < len(sent)]
    place = {number: n for n, number in enumerate(offered)}

    def overtaken(numbers: Iterable[int], what: str) -> Found:
        furthest: dict[int, int] = {}
        for number in filter(place.__contains__, dict.fromkeys(numbers)):
            ahead = furthest.setdefault(key := sent.keys[number], number)
            if place[number] >= place[ahead]:
                furthest[key] = number
            else:
                yield "overtaken", number, f"its {what} came after that of {ahead}"

    yield from overtaken(seen.effects, "row")
    yield from overtaken(seen.published, "invoice")
    yield from overtaken(seen.receipts, "receipt")

    # A discarded event has no row to be compared with, so the clock decides.
    discarded: dict[int, int] = {}
    for number in offered:
        before = discarded.get(key := sent.keys[number])
        if number in repairs and repairs[number].verb == "discard":
            discarded[key] = number
        elif before is not None and 0 < seen.finished.get(number, 0) < repairs[before].at:
            yield "overtaken", before, f"{number} was applied before it was discarded"
