"""The demo, scene by scene."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console

from agents.telegrams.samples import heading_id
from streamapp import Postgres
from streamapp.bridges.sources import bridge_for
from streamapp.cluster.lag import read_lags
from streamapp.connections.kafka import Kafka
from streamapp.demo import traffic
from streamapp.demo.tally import Tally, dead_letters, tally
from streamapp.demo.worker import DemoWorker
from streamapp.errors import StreamappError
from streamapp.redaction import printable
from streamapp.settings.load import load
from streamapp.settings.plans import load_plans
from streamapp.stack import Stack

_PATIENCE = 120.0
_UNLUCKY = heading_id(7)
_FAIL_ONE = f"""
CREATE FUNCTION demo_fault() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE EXCEPTION 'a fault planted by the demo'; END $$;
CREATE TRIGGER demo_fault BEFORE INSERT ON aviation.telegrams
FOR EACH ROW WHEN (NEW.message_id = '{_UNLUCKY}') EXECUTE FUNCTION demo_fault();
"""
_SHIPPED = "SELECT count(*) FROM order_events WHERE step = 'shipped'"
_STEPS = """SELECT string_agg(step, ', ' ORDER BY position) FROM order_events WHERE "order" = $1"""


class Demo:
    def __init__(self, stack: Stack, config: Path, console: Console) -> None:
        settings = load(config, environ={})
        self.worker = DemoWorker(stack, config)
        self._stack = stack
        self._console = console
        self._plans = {plan.name: plan for plan in load_plans(settings)}
        self._kafka = Kafka(settings.kafka)
        self._database = Postgres(stack.postgres_url)
        self._sent: Counter[str] = Counter()
        self._began = datetime.now(UTC)

    async def tell(self) -> list[Tally]:
        try:
            await self._start()
            await self._ordinary_day()
            await self._alarms()
            await self._blocked_order()
            await self._outage()
            await self._crash()
            return await self._count()
        finally:
            await self._database.close()
            await self._kafka.close()

    async def _start(self) -> None:
        self._scene("Starting a worker", "faust -A streamapp.app worker")
        self.worker.start()
        await self._until("the worker to be ready", self._is_ready)
        self._say("It has created its topics, streams, queue and schema.")

    async def _ordinary_day(self) -> None:
        self._scene("Sending 2,000 telegrams to NATS", "with duplicates and poison among them")
        await self._database.execute(_FAIL_ONE)
        await self._send(
            "telegrams", [*traffic.POISON, *traffic.telegrams(range(2000), self._began)]
        )
        await self._quote("Skipped duplicate telegram")
        await self._quote("now dead letter", count=len(traffic.POISON))
        self._scene(f"PostgreSQL refuses telegram {_UNLUCKY}", "its neighbours go on")
        await self._quote("Error processing")
        await self._quote("Scheduling retry")
        await self._database.execute("DROP FUNCTION demo_fault CASCADE")
        await self._until("the retry", lambda: self._has_rows(2000))
        self._say("The fault has passed, and the retry has stored it.")

    async def _alarms(self) -> None:
        self._scene(
            "Sending 5 alarms to RabbitMQ", "one is a repeat, and one too mild for a ticket"
        )
        await self._database.execute(traffic.DASHBOARD)
        await self._send("alarms", traffic.alarms())
        for alarm in (67890, 67891):
            await self._quote(f"for alarm {alarm}")
        await self._quote("TicketError")

    async def _blocked_order(self) -> None:
        order, count = traffic.UNLUCKY_ORDER, traffic.ORDERS

        async def shipped(orders: int) -> bool:
            return bool(await self._database.fetchval(_SHIPPED) == orders)

        async def blocked() -> bool:
            return bool(await dead_letters(self._plans["orders"], self._kafka))

        async def report() -> None:
            done = await self._database.fetchval(_SHIPPED)
            steps = await self._database.fetchval(_STEPS, order)
            self._say(f"{done} orders are shipped. {order} has been {steps}.")

        self._scene(f"Sending the events of {count} orders", f"{order}'s payment cannot be read")
        await self._send("orders", traffic.order_events())
        await self._until("the other orders", lambda: shipped(count - 1))
        await self._until("the dead letter", blocked)
        await report()
        await self._type("waiting", "list", "orders", "--key", order)

        self._scene("Correcting the payment", "it takes its old place, and the rest follow")
        (letter,) = await dead_letters(self._plans["orders"], self._kafka)
        (self._stack.directory / "paid.json").write_bytes(traffic.order_event(order, "paid"))
        await self._type("dlq", "redrive", letter.id, "--body-file", "paid.json")
        await self._until(f"order {order}", lambda: shipped(count))
        await report()

    async def _outage(self) -> None:
        self._scene("Stopping PostgreSQL", "and sending 20,000 more")
        await asyncio.to_thread(self._stack.stop, "postgres")
        await self._send("telegrams", traffic.telegrams(range(2000, 22_000), self._began))
        await self._quote("Holding telegrams")
        self._say(f"/readyz answers 503: {(await self.worker.obstacles())[0]}")
        await asyncio.to_thread(self._stack.start, "postgres")

    async def _crash(self) -> None:
        self._scene("PostgreSQL is back", "now kill -9, in the middle of the backlog")
        await self._until("work to resume", lambda: self._has_rows(2001))
        self.worker.kill()
        self._say(f"Killed at {await self._rows():,} rows. A new worker takes over.")
        self.worker.start()
        await self._until("the group to miss the dead worker", self._is_ready)

    async def _count(self) -> list[Tally]:
        async def drained() -> bool:
            found = await read_lags(self._kafka, list(self._plans))
            return all(
                lag.received >= self._sent[lag.pipeline] and not (lag.lag or lag.retries_waiting)
                for lag in found
            )

        async def settled() -> bool:
            tallies[:] = [
                await tally(plan, self._sent[name], self._kafka, self._database)
                for name, plan in self._plans.items()
            ]
            return not any(counted.lost > 0 for counted in tallies)

        tallies: list[Tally] = []
        with contextlib.suppress(StreamappError):  # the table will say what is missing
            await self._until("the backlog to drain", drained)
        # What the dead worker had fetched comes again only after JetStream's ack wait.
        with contextlib.suppress(StreamappError):
            await self._until("the count", settled, patience=30, pause=1)
        if not tallies:
            await settled()
        return tallies

    async def _send(self, pipeline: str, bodies: Sequence[bytes]) -> None:
        bridge = bridge_for(self._plans[pipeline])
        assert bridge
        try:
            for start in range(0, len(bodies), 1000):
                await bridge.send(bodies[start : start + 1000])
        finally:
            await bridge.close()
        self._sent[pipeline] += len(bodies)

    async def _is_ready(self) -> bool:
        return not await self.worker.obstacles()

    async def _rows(self) -> int:
        return int(await self._database.fetchval("SELECT count(*) FROM aviation.telegrams"))

    async def _has_rows(self, count: int) -> bool:
        return await self._rows() >= count

    async def _type(self, *arguments: str) -> None:
        self._say(f"$ streamapp {' '.join(arguments)}")
        for line in await asyncio.to_thread(self.worker.command, *arguments):
            self._say(f"│ {line}", style="dim")

    async def _quote(self, text: str, count: int = 1) -> None:
        async def logged() -> bool:
            return len(self.worker.logged(text)) >= count

        await self._until(f"the worker to log {text!r}", logged)
        for line in self.worker.logged(text)[:count]:
            self._say(f"│ {line}", style="dim")

    async def _until(
        self,
        what: str,
        probe: Callable[[], Awaitable[bool]],
        patience: float = _PATIENCE,
        pause: float = 0.05,
    ) -> None:
        deadline = time.monotonic() + patience
        with self._console.status(f"Waiting for {what}"):
            while not await probe():
                if time.monotonic() > deadline:
                    last = "; ".join(self.worker.logged("")[-3:])
                    raise StreamappError(f"gave up waiting for {what}. The worker logged: {last}")
                await asyncio.sleep(pause)

    def _scene(self, title: str, detail: str) -> None:
        self._console.print(f"\n[bold]{title}[/]: {detail}")

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(f"  {printable(text)}", style=style, markup=False)
