from contextlib import asynccontextmanager

import asyncpg

from streamapp import DependencyDown


async def provision(dependency):
    for finding in await dependency.survey():
        if finding.state == "missing":
            await finding.create()


async def is_up(dependency):
    try:
        await dependency.survey()
    except DependencyDown:
        return False
    return True


async def problem(dependency):
    """Why its check fails, or None."""
    try:
        await dependency.check()
    except DependencyDown as down:
        return down.reason
    return None


@asynccontextmanager
async def holding(url, statement):
    """Another session, which keeps the locks of this statement."""
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(f"BEGIN; {statement}")
        yield
    finally:
        await connection.close()


@asynccontextmanager
async def wraparound(url):
    """Makes a whole server refuse transaction ids, by a table that seems never to be vacuumed."""
    connection = await asyncpg.connect(url)
    try:
        await connection.execute("CREATE TABLE ancient ()")
        old = (await connection.fetchval("SELECT txid_current()") - 2**31 + 2_000_000) % 2**32
        await connection.execute(
            f"UPDATE pg_class SET relfrozenxid = '{old}' WHERE relname = 'ancient'"
        )
        async with holding(url, "LOCK ancient IN SHARE UPDATE EXCLUSIVE MODE"):  # against vacuum
            await connection.execute(
                f"UPDATE pg_database SET datfrozenxid = '{old}' WHERE datname = current_database()"
            )
            # The server works out its limit when a vacuum has made another database younger.
            other = await asyncpg.connect(url, database="template1")
            await other.execute("VACUUM FREEZE")
            await other.close()
            yield
        await connection.execute("VACUUM ancient")
    finally:
        await connection.close()
