"""PostgreSQL: a pool that outlives outages, and a check that fails while the work would."""

from streamapp.connections.postgres.database import Postgres

__all__ = ["Postgres"]
