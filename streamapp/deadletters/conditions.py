"""A filter as SQL."""

import re
from collections.abc import Mapping, Sequence

from streamapp.deadletters.index import searchable
from streamapp.deadletters.model import STATUSES, BadRequest, Filter
from streamapp.records import as_text, short_key
from streamapp.redaction import printable

_ABOUT = "(topic, position) IN (SELECT * FROM streamapp.dlq_entries_about({}))"
_OF_JOB = "(topic, position) IN (SELECT topic, entry FROM streamapp.dlq_records WHERE request = {})"
_UNTOUCHED = """NOT EXISTS (
    SELECT FROM streamapp.dlq_records
    WHERE topic = dlq_entries.topic AND entry = dlq_entries.position AND request IS NOT NULL
      AND dlq_entries.status <> {{}} AND ({later}))"""


class Where:
    """The condition on ``dlq_entries``, and its parameters. ``pipelines`` are by topic number.

    Besides those with one of the ``statuses``, it takes unsent entries of the status ``unsent``.
    """

    def __init__(
        self,
        filter: Filter,
        pipelines: Mapping[int, str],
        statuses: Sequence[str] = (),
        *,
        unsent: str = "",
    ) -> None:
        self.values: list[object] = []
        self._clauses: list[str] = []
        statuses = statuses or statuses_of(filter)
        self._one_of("topic", list(pipelines))
        self._one_of("status", [*statuses, unsent] if unsent else statuses)
        if unsent:
            self.add("(unsent OR status = ANY({}))", statuses)
        for column, given in (
            ("id", filter.ids),
            ("cause", filter.groups),
            ("kind", {filter.kind, filter.kind.lower()} if filter.kind else ()),
        ):
            if given:
                self._one_of(column, [printable(part) for part in given])
        if filter.since:
            self.add("at >= {}", filter.since)
        if filter.until:
            self.add("at < {}", filter.until)
        if filter.text:
            literal = re.sub(r"[\\%_]", r"\\\g<0>", searchable(as_text(filter.text)))
            self.add("search LIKE {}", f"%{literal}%")
        if about := as_text(filter.about).encode():
            self.add(_ABOUT, [about, short_key(about)])
        if filter.job:
            self.add(_OF_JOB, printable(filter.job))
        if filter.as_of:
            self._as_of(read_snapshot(filter.as_of), pipelines, unsent)

    def add(self, clause: str, *values: object) -> None:
        numbers = range(len(self.values) + 1, len(self.values) + len(values) + 1)
        self._clauses.append(clause.format(*(f"${number}" for number in numbers)))
        self.values += values

    def _as_of(self, ends: Mapping[str, int], pipelines: Mapping[int, str], unsent: str) -> None:
        """By offset, since a worker's clock may be wrong and an entry may be reopened."""

        def positions(comparison: str) -> str:
            return " OR ".join(
                f"topic = {topic:d} AND position {comparison} {ends.get(name, 0):d}"
                for topic, name in pipelines.items()
            )

        self.add(f"({positions('<')})")
        self.add(_UNTOUCHED.format(later=positions(">=")), unsent)

    def _one_of(self, column: str, values: Sequence[object]) -> None:
        # Only a plain equality lets an index give the order.
        if len(values) == 1:
            self.add(column + " = {}", values[0])
        else:
            self.add(column + " = ANY({})", values)

    def __str__(self) -> str:
        return " AND ".join(self._clauses)


def statuses_of(filter: Filter) -> Sequence[str]:
    return [filter.status] if filter.status and not filter.ids else STATUSES


def write_snapshot(ends: Mapping[str, int]) -> str:
    """Each pipeline's first offset that was not yet indexed."""
    return ",".join(f"{name}:{end}" for name, end in ends.items())


def read_snapshot(text: str) -> dict[str, int]:
    parts = [re.fullmatch(r"([^:]+):([0-9]{1,18})", part) for part in text.split(",")]
    if not all(parts):
        raise BadRequest(f"{text[:50]!r} is no snapshot: copy it whole from the dry run")
    return {part[1]: int(part[2]) for part in parts if part}
