"""Servers that are up but unwell. Each ailment lasts for the length of its block."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import psutil

from benchmarks.chaos.servers import NATS_ROOM, PREFIX, ROLE, Servers
from streamapp.stack.processes import Command
from tests.support.quotas import quota
from tests.support.reloading import reload_nats

_TABLES = (
    ("aviation.telegrams",),
    ("dashboard_alarm", "alarm_intents"),
    ("order_events", "streamapp.inbox"),
)
"""What each pipeline writes to."""
_BYTES_A_SECOND = 100_000
_MEMORY_LIMIT = (
    "rpc:call('stack@localhost', vm_memory_monitor, set_vm_memory_high_watermark, [%s]) == ok"
    " orelse halt(1), halt()."
)


@contextlib.asynccontextmanager
async def _locked_table(servers: Servers, dice: random.Random) -> AsyncIterator[None]:
    mode = dice.choice(["SHARE", "ACCESS EXCLUSIVE"])  # as by an index build, or a migration
    async with servers.database() as database, database.transaction():
        await database.execute(f"LOCK {', '.join(map(dice.choice, _TABLES))} IN {mode} MODE")
        yield


@contextlib.asynccontextmanager
async def _revoked_rights(servers: Servers, dice: random.Random) -> AsyncIterator[None]:
    rights = f"INSERT, UPDATE ON {', '.join(map(dice.choice, _TABLES))}"
    async with servers.database() as database:
        await database.execute(f"REVOKE {rights} FROM {ROLE}")
        yield
        await database.execute(f"GRANT {rights} TO {ROLE}")


def _produce_quota(servers: Servers, _: random.Random) -> AbstractAsyncContextManager[None]:
    return quota(servers.stack, PREFIX, "producer_byte_rate", _BYTES_A_SECOND)


@contextlib.asynccontextmanager
async def _full_account(servers: Servers, _: random.Random) -> AsyncIterator[None]:
    no_room = "max_file: 10000"
    # The source is in the same account, so some telegrams must be on their way by then.
    [proxy] = servers.proxies["nats"]
    await asyncio.to_thread(proxy.delay, 1.0)
    await asyncio.sleep(0.5)
    await reload_nats(servers.stack, NATS_ROOM, no_room)
    await asyncio.to_thread(proxy.heal)
    yield
    await reload_nats(servers.stack, no_room, NATS_ROOM)


@contextlib.asynccontextmanager
async def _memory_alarm(servers: Servers, _: random.Random) -> AsyncIterator[None]:
    async def limit(share: str) -> None:
        erl = ["erl", "-noinput", "-sname", "fault-run@localhost", "-dist_listen", "false"]
        command = Command([*erl, "-eval", _MEMORY_LIMIT % share], Path(own["HOME"]), own)
        await asyncio.to_thread(command.run)

    broker = psutil.Process(servers.stack.pid("rabbitmq")).environ()
    own = {name: broker[name] for name in ("HOME", "PATH", "ERL_EPMD_PORT")}
    await limit("0.000001")
    yield
    await limit("0.6")


@contextlib.asynccontextmanager
async def _gateways_404(servers: Servers, _: random.Random) -> AsyncIterator[None]:
    [proxy] = servers.proxies["rt"]
    await asyncio.to_thread(
        proxy.answer, b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )
    yield
    await asyncio.to_thread(proxy.heal)


AILMENTS: dict[str, Callable[[Servers, random.Random], AbstractAsyncContextManager[None]]] = {
    "locked table": _locked_table,
    "revoked rights": _revoked_rights,
    "produce quota": _produce_quota,
    "full account": _full_account,
    "memory alarm": _memory_alarm,
    "gateway's 404": _gateways_404,
}
