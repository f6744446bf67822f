"""Whether a server can commit a write, found out without making one."""

import asyncio

from streamapp.connections.postgres.connection import Connection

_COMMIT_SECONDS = 0.5
"""How long a commit may wait for a standby before that counts as an outage."""

_VITALS = """
SELECT current_setting('transaction_read_only')::boolean AS read_only,
       current_setting('synchronous_standby_names') <> '' AS has_standbys,
       current_setting('synchronous_commit') NOT IN ('off', 'local') AS needs_standby
"""
# Near wraparound it asks for a transaction id, which the server refuses if it refuses writes.
_WRAPAROUND = """
SELECT CASE WHEN NOT pg_is_in_recovery() AND max(age(datfrozenxid)) > 2100000000
            THEN txid_current() END
FROM pg_catalog.pg_database
"""
_NO_STANDBY = "SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_stat_replication)"
# A commit that waits for a standby goes on waiting after its client has gone, so it stays in view.
_WAITING_COMMITS = f"""
SELECT backend_xid::text FROM pg_catalog.pg_stat_activity
WHERE wait_event = 'SyncRep' AND usename = session_user
  AND query_start < now() - interval '{_COMMIT_SECONDS} s'
"""
_STANDBY = "bring it back, or change synchronous_standby_names"


async def why_no_writes(connection: Connection) -> str | None:
    (vitals,) = await connection.fetch(_VITALS)
    if vitals["read_only"]:
        return "the database is read-only"
    await connection.peek(_WRAPAROUND)
    if not vitals["has_standbys"]:
        return None
    if vitals["needs_standby"] and await connection.peek(_NO_STANDBY) == [(True,)]:
        return f"commits need a synchronous standby, and none is connected: {_STANDBY}"
    if waiting := set(await connection.peek(_WAITING_COMMITS)):
        # It may be a long statement that has only just begun to commit.
        await asyncio.sleep(_COMMIT_SECONDS)
        if waiting.intersection(await connection.peek(_WAITING_COMMITS)):
            return f"commits are waiting for a synchronous standby: {_STANDBY}"
    return None
