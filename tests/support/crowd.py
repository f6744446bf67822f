"""Many small pipelines, each with a table of its own."""

_MODULE = """
from pathlib import Path
from streamapp import PermanentError, Pipeline, Postgres

database = Postgres(migrations=Path(__file__).with_suffix(""))
pipeline = Pipeline("{name}", needs=[database])

@pipeline.handler
async def handle(message):
    if message.body == b"bad":
        raise PermanentError("it is bad")
    await database.execute("INSERT INTO {name} DEFAULT VALUES")
"""
_CONNECTIONS = """
SELECT FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def add_pipelines(site, count):
    names = [f"crowd{number}" for number in range(count)]
    for name in names:
        (site.directory / f"{name}_pipeline.py").write_text(_MODULE.format(name=name))
        (migrations := site.directory / f"{name}_pipeline").mkdir()
        (migrations / "1_table.sql").write_text(f"CREATE TABLE {name} ()")
        site.configure({f"pipelines.{name}.module": f"{name}_pipeline"})
    return names


async def connections(site):
    return len(await site.sql(_CONNECTIONS))
