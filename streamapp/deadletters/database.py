"""The database that holds the index."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from streamapp.connections.postgres import Postgres
from streamapp.dependency import ensure
from streamapp.errors import DependencyDown, SetupError
from streamapp.redaction import explain
from streamapp.settings.model import Settings

INDEX_OWNER = "dead letters"
"""Stands where a pipeline's name would, in the record of migrations and in metrics."""


class IndexDatabase(Postgres):
    """The pool and the schema of the dead-letter index."""

    def __init__(self, settings: Settings) -> None:
        if settings.postgres is None:
            raise SetupError(
                "dead letters are safe on their Kafka topic, but listing and repairing them "
                "takes an index in PostgreSQL: set postgres.url, and it fills by itself"
            )
        super().__init__(migrations=Path(__file__).with_name("migrations"))
        self.configure(settings, INDEX_OWNER)

    async def prepare(self) -> None:
        """Create the tables, if they are missing."""
        await ensure(self.name, self.survey)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        try:
            async with super().connection() as connection:
                yield connection
        except (
            asyncpg.UndefinedTableError,
            asyncpg.UndefinedFunctionError,
            asyncpg.InvalidSchemaNameError,
        ):
            raise DependencyDown(self.name, "the dead-letter index is not built yet") from None
        except asyncpg.InsufficientPrivilegeError as error:
            raise SetupError(
                f"{explain(error.__cause__ or error)}: grant SELECT, INSERT, UPDATE and DELETE on "
                "the dlq_ tables in the schema streamapp"
            ) from None
        except asyncpg.PostgresError as error:
            raise DependencyDown(self.name, explain(error)) from None
        except TimeoutError:
            raise DependencyDown(self.name, "no answer in time") from None
