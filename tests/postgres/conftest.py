import pytest

from streamapp import Postgres


@pytest.fixture
def folder(tmp_path):
    """Migrations that fail if they are applied twice."""
    path = tmp_path / "migrations"
    path.mkdir()
    (path / "0001_orders.sql").write_text("CREATE TABLE orders (id int PRIMARY KEY, note text)")
    (path / "0002_total.sql").write_text("ALTER TABLE orders ADD total numeric -- in euros")
    return path


@pytest.fixture
async def open_database(site):
    """Makes a `Postgres` as a worker would, after changes to the `[postgres]` section."""
    opened = []

    def make(migrations=None, **settings):
        site.configure({f"postgres.{key}": value for key, value in settings.items()})
        opened.append(Postgres(migrations=migrations))
        opened[-1].configure(site.settings, site.name)
        return opened[-1]

    yield make
    for database in opened:
        await database.close()


@pytest.fixture
async def role(site):
    """The URL of a role without rights, which has the site's name."""
    await site.sql(f"CREATE ROLE {site.name} LOGIN PASSWORD 'plain';")
    yield f"postgresql://{site.name}:plain@{site.postgres_url.partition('@')[2]}"
    await site.sql(f"DROP OWNED BY {site.name}; DROP ROLE {site.name};")
