"""Keeps a process that freezes, or is cut off, from holding its transaction's locks for good.

The server's idle timeout is not enough. It does not run once a statement has been prepared, nor in
a COPY, nor while a result waits to be read. And transactions that queue for one row each get the
whole timeout in turn. So a transaction also shows in pg_locks how long it may last. After that,
whoever is held up ends it if the server is waiting for its client.
"""

import logging

from streamapp.connections.postgres.connection import Connection

log = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
"""For streamapp's own transactions. A handler's has the pipeline's timeout to go by."""

_LEASE_V1 = 0x73747231
"""The first key of a shared advisory lock, whose second is the lease in milliseconds."""

# A live client between two statements gets a second. pg_locks is costly, so it is read last.
_END_EXPIRED = f"""
WITH waiting AS MATERIALIZED (
    SELECT pid, client_addr, now() - xact_start AS age FROM pg_catalog.pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND xact_start IS NOT NULL
      AND wait_event_type = 'Client' AND state_change < now() - interval '1 s'
), expired AS MATERIALIZED (
    SELECT pid, client_addr, age FROM pg_catalog.pg_locks JOIN waiting USING (pid)
    WHERE EXISTS (TABLE waiting)
      AND locktype = 'advisory' AND classid = {_LEASE_V1} AND objsubid = 2
    GROUP BY pid, client_addr, age HAVING age > max(objid::bigint) * interval '1 ms')
SELECT pid, host(client_addr), age FROM expired WHERE pg_terminate_backend(pid)
"""


def lease(seconds: float) -> str:
    """The statements that give the open transaction a lease. Of several, the longest counts."""
    milliseconds = min(int(seconds * 1000), 2**31 - 1)
    return (
        f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}; "
        f"SELECT pg_advisory_xact_lock_shared({_LEASE_V1}, {milliseconds})"
    )


async def end_expired(connection: Connection) -> None:
    """Those of this login, in this database. A transaction without a lease is never touched."""
    for pid, client, age in await connection.peek(_END_EXPIRED):
        log.warning(
            "Ended PostgreSQL session %d of %s, which had held a transaction open for %.0f s: "
            "its worker may be frozen or cut off",
            pid,
            client or "a local client",
            age.total_seconds(),
        )
