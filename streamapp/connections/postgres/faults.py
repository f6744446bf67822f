"""Whose fault an error of the driver is: the server's, the message's, or nobody can tell.

Where one SQLSTATE covers both, the server's routine that raised it decides. Unlike the text, that
does not depend on the server's language.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from streamapp.connections.postgres.connection import SESSION_ENDED, is_wedged
from streamapp.errors import DependencyDown, PermanentError, Unavailable
from streamapp.redaction import explain

DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)
GRANT_IT = ": grant the right to the worker's role"

# Connection, login, no such database, resources, shutdown, disk.
_OUTAGES = ("08", "28", "3D", "53", "57P", "58")
# Read-only, disk full, too many connections, a sequence that has run out.
_NOBODYS_FAULT = ("25006", "53100", "53300", "2200H")
# These refuse with 54000 to prevent wraparound.
_WRAPAROUND = ("GetNewTransactionId", "GetNewMultiXactId")
# Data that a column cannot hold, and values too large to index.
_BAD_DATA = ("22", "54000")
# These raise 42501 for a right that the role lacks. Row-level security and RAISE do so for a row.
_RIGHTS = ("aclcheck_error", "nextval_internal", "currval_oid", "lastval", "do_setval")


class Denied(DependencyDown, asyncpg.InsufficientPrivilegeError):
    """A right that the role lacks. Still the driver's error, for handlers that catch that."""

    __str__ = Exception.__str__


def sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def is_nobodys_fault(error: BaseException) -> bool:
    return sqlstate(error).startswith(_NOBODYS_FAULT) or _routine(error) in _WRAPAROUND


def is_outage(error: BaseException) -> bool:
    return sqlstate(error).startswith(_OUTAGES) or is_nobodys_fault(error)


def lacks_a_right(error: BaseException) -> bool:
    return sqlstate(error) == "42501" and _routine(error).startswith(_RIGHTS)


def as_ours(error: Exception, name: str, *, disconnected: bool) -> Exception | None:
    """The error that tells the engine what to do, if one does."""
    if lacks_a_right(error):
        denied = Denied(name, describe(error))
        vars(denied).update(vars(error))
        return denied
    if is_nobodys_fault(error):
        return Unavailable(name, explain(error))
    if is_wedged(error):
        return DependencyDown(name, SESSION_ENDED)
    if disconnected or is_outage(error):
        return DependencyDown(name, explain(error))
    if sqlstate(error).startswith(_BAD_DATA):
        return PermanentError(f"{name} refuses the data: {explain(error)}")
    return None


@contextmanager
def translating(name: str, connection: asyncpg.Connection) -> Iterator[None]:
    """The driver's errors within the block become ours."""
    try:
        yield
    except (TimeoutError, Denied):
        raise
    except (*DRIVER_ERRORS, asyncpg.InternalClientError) as error:
        if ours := as_ours(error, name, disconnected=connection.is_closed()):
            raise ours from error
        raise


def describe(error: BaseException) -> str:
    return explain(error) + GRANT_IT * lacks_a_right(error)


def _routine(error: BaseException) -> str:
    return getattr(error, "server_source_function", None) or ""
