"""What the pipeline relies on in a desk, as tests against its real ticket system."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from agents.alarms.desks.protocol import Desk, Maintenance, Note, TicketState, offers
from agents.alarms.markers import marker_for

_NOON = datetime(2026, 4, 2, 12, tzinfo=UTC)
_HOUR = timedelta(hours=1)
_MARKUP = '<b>{{ 7 * 7 }}</b> *x* [a|b] &amp; \'; -- \\ "%_" Zürich—日本語'


class Office(ABC):
    """The ticket system as its people use it, by some other way than the desk under test."""

    @abstractmethod
    async def plan(
        self,
        start: datetime,
        end: datetime | None,
        services: Sequence[str],
        equipment: Sequence[str],
    ) -> str:
        """Open a maintenance ticket, and return its reference."""

    @abstractmethod
    async def close(self, ticket: str) -> None:
        """Close a ticket."""

    @abstractmethod
    async def notes(self, ticket: str) -> Sequence[tuple[str, str]]:
        """The subject and text of a ticket's first note and its comments, as a person sees them."""

    async def merge(self, ticket: str, into: str) -> None:
        """Merge a ticket into another, if the system can."""
        pytest.skip("the office cannot merge tickets")


@pytest.mark.asyncio
class DeskContract:
    """Subclass it as ``TestSomething``, with the fixtures ``desk`` and ``office``."""

    search_lag = 0.0
    """How many seconds a write may take to show in a search."""

    @pytest_asyncio.fixture(autouse=True)
    async def _closing(self, desk: Desk) -> AsyncIterator[None]:
        yield
        await desk.close()

    async def test_it_is_ready(self, desk: Desk) -> None:
        await desk.check()
        assert [it for it in await desk.survey() if it.state in ("missing", "wrong")] == []

    async def test_a_ticket_is_found_even_when_closed(self, desk: Desk, office: Office) -> None:
        note = _note()
        ticket = await desk.create(note)
        assert isinstance(ticket, str)
        assert await self._find(desk, note) == ticket
        assert await desk.find(_note().marker) is None
        await office.close(ticket)
        assert await self._find(desk, note) == ticket

    async def test_a_closed_ticket_takes_comments_and_each_is_found(
        self, desk: Desk, office: Office
    ) -> None:
        ticket = await _plan(office)
        before, after = _note(), _note()
        assert await desk.comment(ticket, before) == ticket
        await office.close(ticket)
        assert await desk.comment(ticket, after) == ticket
        assert await self._find(desk, before) == await self._find(desk, after) == ticket
        assert await desk.find(_note().marker) is None
        assert ticket not in await _planned(desk, _NOON)

    async def test_a_merge_hides_no_marker(self, desk: Desk, office: Office) -> None:
        first, comment = _note(), _note()
        absorbed, survivor = await desk.create(first), await desk.create(_note())
        await desk.comment(absorbed, comment)
        await office.merge(absorbed, survivor)
        assert await self._find(desk, first) in (absorbed, survivor)
        assert await self._find(desk, comment) in (absorbed, survivor)

        await desk.comment(absorbed, later := _note())
        assert any(later.marker in subject for subject, _ in await office.notes(survivor))
        if offers(desk, "ticket_state"):
            assert (await _state(desk, absorbed)).status == "dismissed"

    async def test_text_stays_text(self, desk: Desk, office: Office) -> None:
        first, comment = _note(_MARKUP), _note(_MARKUP)
        ticket = await desk.create(first)
        await desk.comment(ticket, comment)
        written = await office.notes(ticket)
        for note in (first, comment):
            [text] = [text for subject, text in written if note.marker in subject]
            assert _MARKUP in text
            assert await self._find(desk, note) == ticket

    async def test_maintenance_has_its_window_and_names(self, desk: Desk, office: Office) -> None:
        names = ["O'Brien \\ %_", "ÉCOLE"]
        bounded = await office.plan(_NOON, _NOON + _HOUR, names, ["rt1.ams"])
        endless = await office.plan(_NOON - 900 * _HOUR, None, [], ["rt2.ams"])
        await asyncio.sleep(self.search_lag)
        for edge in (_NOON, _NOON + _HOUR):
            planned = await _planned(desk, edge)
            work = planned[bounded]
            assert (work.start, work.end) == (_NOON, _NOON + _HOUR)
            assert (set(work.services), list(work.equipment)) == (set(names), ["rt1.ams"])
            assert planned[endless].end is None
        await office.close(bounded)
        await office.close(endless)

    async def test_the_state_shows_whose_ticket_it_is(self, desk: Desk, office: Office) -> None:
        _needs(desk, "ticket_state")
        ticket, work = await desk.create(note := _note()), await _plan(office)
        await desk.comment(work, _note())
        state = await _state(desk, ticket)
        assert (state.status, state.marker) == ("open", note.marker)
        assert (await _state(desk, work)).marker is None
        assert await desk.ticket_state("no such/ticket") is None

        await office.close(work)
        await office.close(ticket)
        await desk.comment(ticket, _note())
        assert (await _state(desk, ticket)).status == "closed"

    async def test_it_resolves(self, desk: Desk) -> None:
        _needs(desk, "resolve")
        ticket = await desk.create(_note())
        for _ in range(2):
            await desk.resolve(ticket)
            assert (await _state(desk, ticket)).status == "closed"

    async def test_it_reopens(self, desk: Desk, office: Office) -> None:
        _needs(desk, "reopen")
        ticket = await desk.create(_note())
        await office.close(ticket)
        for _ in range(2):
            await desk.reopen(ticket)
            assert (await _state(desk, ticket)).status == "open"

    async def test_it_sets_each_of_its_priorities(self, desk: Desk) -> None:
        _needs(desk, "prioritise")
        if not desk.priorities:
            pytest.skip("the desk has no priorities of its own")
        ticket = await desk.create(_note())
        for priority in sorted(2 * [*set(desk.priorities.values())]):
            await desk.prioritise(ticket, priority)
            assert (await _state(desk, ticket)).priority == priority

    async def _find(self, desk: Desk, note: Note) -> str | None:
        deadline = time.monotonic() + self.search_lag
        while True:
            if (ticket := await desk.find(note.marker)) or time.monotonic() >= deadline:
                return ticket
            await asyncio.sleep(0.5)


def _note(words: str = "Link down") -> Note:
    """With a marker that is new, and as long as one can be."""
    marker = marker_for("contract", secrets.token_hex(16))
    return Note(marker, f"{words} [{marker}]", f"A test of streamapp's desk.\n\n{words}")


def _needs(desk: Desk, method: str) -> None:
    if not offers(desk, method):
        pytest.skip(f"the desk has no {method}, which is optional")


async def _plan(office: Office) -> str:
    return await office.plan(_NOON - _HOUR, _NOON + _HOUR, ["streamapp-test"], [])


async def _planned(desk: Desk, moment: datetime) -> dict[str, Maintenance]:
    return {work.ticket: work for work in await desk.maintenance(moment, moment)}


async def _state(desk: Desk, ticket: str) -> TicketState:
    state = await desk.ticket_state(ticket)
    assert state is not None
    return state
