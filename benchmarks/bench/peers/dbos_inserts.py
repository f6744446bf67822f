"""DBOS: its Kafka consumer starts a workflow for each event, whose one step is a transaction."""

import json
import threading
import tomllib
from pathlib import Path

from dbos import DBOS, KafkaMessage, SQLAlchemyDatasource
from sqlalchemy import text

from benchmarks.bench.peers import garbage

SITE = tomllib.loads(Path("streamapp.toml").read_text())
URL = SITE["postgres"]["url"].replace("postgresql:", "postgresql+psycopg:")
INSERT = text("INSERT INTO events (number, key) VALUES (:number, :key)")
CONSUMER = {
    "bootstrap.servers": ",".join(SITE["kafka"]["brokers"]),
    "group.id": SITE["kafka"]["prefix"],
    "fetch.wait.max.ms": 50,
}

DBOS(
    config={
        "name": "bench",
        "system_database_url": URL,
        "log_level": "WARNING",
        "enable_otlp": False,
        "kafka_queue_polling_interval_sec": 0.01,
    }
)
database = SQLAlchemyDatasource.create(URL)


@database.transaction(isolation_level="READ COMMITTED")
def insert(event: dict) -> None:
    database.sql_session().execute(INSERT, event)


@DBOS.kafka_consumer(CONSUMER, [f"{SITE['kafka']['prefix']}.inserts.in"], ordering="partition")
@DBOS.workflow()
def handle(message: KafkaMessage) -> None:
    insert(json.loads(message.value))


garbage.collect_as_the_worker_does()
DBOS.launch()
threading.Event().wait()
