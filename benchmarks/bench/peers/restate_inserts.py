"""Restate: a virtual object for each key, fed by a Kafka subscription.

As in its guide to databases, a lone insert needs no `ctx.run`: a unique key drops a repeat.
"""

import sys
import tomllib
from pathlib import Path

import asyncpg
import restate
import uvloop

from benchmarks.bench.peers import garbage

SITE = tomllib.loads(Path("streamapp.toml").read_text())
INSERT = "INSERT INTO events (number, key) VALUES ($1, $2) ON CONFLICT (number) DO NOTHING"

events = restate.VirtualObject("Events")


async def _no_reset(connection: asyncpg.Connection) -> None:
    """Saves a round trip for each use, as streamapp's pool does."""


async def main() -> None:
    pool = await asyncpg.create_pool(SITE["postgres"]["url"], reset=_no_reset)
    await pool.execute("CREATE UNIQUE INDEX ON events (number)")

    @events.handler()
    async def insert(context: restate.ObjectContext, event: dict) -> None:
        await pool.execute(INSERT, event["number"], event["key"])

    await restate.serve(restate.app([events]), host="127.0.0.1", port=int(sys.argv[1]))


garbage.collect_as_the_worker_does()
uvloop.run(main())
