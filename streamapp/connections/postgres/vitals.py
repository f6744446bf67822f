"""Whether a server can commit a write, found out without making one."""

import asyncio

from streamapp.connections.postgres.connection import Connection

_COMMIT_SECONDS = 0.5
"""How long a commit may wait for a standby before that counts as an outage."""

# Near wraparound it asks for a transaction id, which the server refuses if it refuses writes.
# A commit that waits for a standby goes on waiting after its client has gone, so it stays in view.
_VITALS = f"""
SELECT current_setting('transaction_read_only')::boolean AS read_only,
       CASE WHEN current_setting('synchronous_standby_names') <> ''
             AND current_setting('synchronous_commit') NOT IN ('off', 'local')
            THEN NOT EXISTS (SELECT FROM pg_catalog.pg_stat_replication) END AS no_standby,
       CASE WHEN current_setting('synchronous_standby_names') <> '' THEN ARRAY(
            SELECT backend_xid::text FROM pg_catalog.pg_stat_activity
            WHERE wait_event = 'SyncRep' AND usename = session_user
              AND query_start < now() - interval '{_COMMIT_SECONDS} s')
            ELSE '{{}}' END AS commits,
       CASE WHEN NOT pg_is_in_recovery()
             AND (SELECT max(age(datfrozenxid)) FROM pg_catalog.pg_database) > 2100000000
            THEN txid_current() END
"""
_STANDBY = "bring it back, or change synchronous_standby_names"


async def why_no_writes(connection: Connection) -> str | None:
    (vitals,) = await connection.fetch(_VITALS)
    if vitals["read_only"]:
        return "the database is read-only"
    if vitals["no_standby"]:
        return f"commits need a synchronous standby, and none is connected: {_STANDBY}"
    if waiting := set(vitals["commits"]):
        # It may be a long statement that has only just begun to commit.
        await asyncio.sleep(_COMMIT_SECONDS)
        (vitals,) = await connection.fetch(_VITALS)
        if waiting.intersection(vitals["commits"]):
            return f"commits are waiting for a synchronous standby: {_STANDBY}"
    return None
