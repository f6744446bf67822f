"""Adds up the partitions' answers. Any text here may come from a message: escape it."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from streamapp.records import Cause, Waiter
from streamapp.waiting.asking import Replies


class Listing(Struct, kw_only=True):
    """The counts cover the partitions that answered, and are None if none did."""

    pipeline: str
    waiting: list[Waiter]
    """The deepest first."""
    causes: list[Cause]
    """Of the retries that block nothing, the largest first."""
    truncated: bool
    """More waits than is listed."""
    retries: int | None
    retries_complete: bool
    """Otherwise there were too many to read in time, and ``retries`` is a lower bound."""
    blocked_keys: int | None
    parked: int | None
    unanswered: list[int]
    problems: dict[int, str]


class Effects(Struct, kw_only=True):
    pipeline: str
    by: str
    outcomes: dict[str, int]
    """How many messages ended in each way."""
    probed_lanes: list[str]
    unanswered: list[int]
    problems: dict[int, str]
    """Why a partition stopped early."""


def listing_of(replies: Replies) -> Listing:
    question = replies.question
    answers = [answer for answer in replies.answers.values() if answer.final and not answer.problem]
    rows = [row for answer in answers for row in answer.waiting]
    rows = [row for row in rows if row.id] + _lanes(replies, [row for row in rows if not row.id])
    if question.key is None:  # one key's messages are in their order already
        rows.sort(key=lambda row: (not row.blocks, -row.depth, row.since))
    return Listing(
        pipeline=question.pipeline,
        waiting=rows[: question.limit],
        causes=merged(cause for answer in answers for cause in answer.causes)[: question.limit],
        truncated=len(rows) > question.limit or any(answer.truncated for answer in answers),
        retries=sum(answer.retries for answer in answers) if answers else None,
        retries_complete=all(answer.retries_complete for answer in answers),
        blocked_keys=sum(answer.blocked_keys for answer in answers) if answers else None,
        parked=sum(answer.parked for answer in answers) if answers else None,
        unanswered=replies.unanswered,
        problems=_problems(replies),
    )


def effects_of(replies: Replies) -> Effects:
    answers = replies.answers.values()
    return Effects(
        pipeline=replies.question.pipeline,
        by=replies.question.by,
        outcomes=dict(sum((Counter(answer.outcomes) for answer in answers), Counter[str]())),
        probed_lanes=sorted({lane for answer in answers for lane in answer.probed_lanes}),
        unanswered=replies.unanswered,
        problems=_problems(replies),
    )


def merged(shares: Iterable[Cause]) -> list[Cause]:
    """One for each id, the largest first."""
    causes: dict[str, Cause] = {}
    for share in shares:
        if cause := causes.get(share.id):
            cause.count += share.count
            cause.since = min(cause.since, share.since)
            cause.next_try = min(cause.next_try, share.next_try)
        else:
            causes[share.id] = replace(share)
    return sorted(causes.values(), key=lambda cause: (-cause.count, cause.since))


def _problems(replies: Replies) -> dict[int, str]:
    return {
        number: answer.problem
        for number, answer in sorted(replies.answers.items())
        if answer.problem
    }


def _lanes(replies: Replies, shares: list[Waiter]) -> list[Waiter]:
    """One row for each lane, which may wait in every partition, or be paused with nothing in it."""
    lanes: dict[str, Waiter] = {}
    for share in sorted(shares, key=lambda row: row.waits_for != "held_lane"):
        if lane := lanes.get(share.lane):
            lane.depth, lane.since = lane.depth + share.depth, min(lane.since, share.since)
        else:
            lanes[share.lane] = replace(share)
    question = replies.question
    about_lanes = question.key is None and not question.cause
    for name, pause in replies.paused_lanes.items():
        if name in lanes or (about_lanes and question.lane in ("", name)):
            lane = lanes.setdefault(name, Waiter("paused_lane", pause.at, depth=0, lane=name))
            lane.waits_for, lane.cause, lane.next_try = "paused_lane", pause.in_words(), None
    return list(lanes.values())
