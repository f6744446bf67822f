"""Apache Kafka in KRaft mode, run from the jars that Apache publishes for Maven."""

import base64
import os
import re
import shutil
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from streamapp.errors import SetupError
from streamapp.stack.cache import FETCH_TIMEOUT, cache_directory, fetched, from_conda_forge
from streamapp.stack.ports import HOST
from streamapp.stack.processes import Command
from streamapp.stack.servers.base import Server

KAFKA_CLUSTER = ("kafka", "kafka2", "kafka3")
VERSION = "4.4.0"
OLDEST_JAVA = 17

_ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.kafka", "kafka-tools", VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]
# The optimising compiler and a concurrent collector cost more than they give on two cores.
_JVM_FLAGS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]
_SYSTEM_TRUST_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_METADATA, _FIND_COORDINATOR = 3, 10


class Kafka(Server):
    port_roles = ("controller",)

    def brokers(self) -> list["Kafka"]:
        clustered = set(KAFKA_CLUSTER) <= set(self.state.read().servers)
        return [Kafka(name, self.state) for name in KAFKA_CLUSTER[: 3 if clustered else 1]]

    def install(self) -> None:
        java_command()

    def initialise(self) -> None:
        self._configure()
        cluster = base64.urlsafe_b64encode(bytes.fromhex(self.token("kafka.cluster"))).decode()
        options = [f"--cluster-id={cluster.rstrip('=')}", "--config=server.properties"]
        Command([*java_command(), "kafka.tools.StorageTool", "format", *options], self.home).run()

    def prepare(self) -> list[Command]:
        self._configure()
        heap = "-Xmx768m" if len(self.brokers()) == 1 else "-Xmx384m"
        flags = ["-Xms128m", heap, "-Dorg.slf4j.simpleLogger.showDateTime=true"]
        flags.append("-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS")
        return [Command([*java_command(), *flags, "kafka.Kafka", "server.properties"], self.home)]

    def serves(self) -> bool:
        # The port opens early. A broker serves once it lists itself in the cluster's metadata.
        address = _string(HOST) + struct.pack(">i", self.port())
        if address not in self._ask(_METADATA, 4, struct.pack(">i?", 0, False)):
            return False
        # Asking for a coordinator creates the offsets topic, which spares the first consumer
        # an error. In a cluster the answer depends on brokers that may be stopped on purpose.
        coordinator = self._ask(_FIND_COORDINATOR, 0, _string("stack"))
        return coordinator.startswith(b"\0\0") or len(self.brokers()) > 1

    def _ask(self, api: int, version: int, body: bytes) -> bytes:
        request = struct.pack(">hhi", api, version, 0) + _string("stack") + body
        with self.connect() as connection, connection.makefile("rb") as replies:
            connection.sendall(struct.pack(">i", len(request)) + request)
            return replies.read(min(int.from_bytes(replies.read(4)), 65536))[4:]

    def _configure(self) -> None:
        brokers = self.brokers()
        copies = len(brokers)
        in_sync = copies // 2 + 1
        voters = (f"{n}@{HOST}:{each.port('controller')}" for n, each in enumerate(brokers, 1))
        clients = f"PLAINTEXT://{HOST}:{self.port()}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": KAFKA_CLUSTER.index(self.name) + 1,
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://{HOST}:{self.port('controller')}",
            # Spelt out, or adding a secured listener would leave the controller's undefined.
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
            "advertised.listeners": clients,
            "log.dirs": self.data.name,
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "min.insync.replicas": in_sync,
            "offsets.topic.num.partitions": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.num.partitions": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": in_sync,
            "share.coordinator.state.topic.replication.factor": copies,
            "share.coordinator.state.topic.min.isr": in_sync,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 2000,
            "broker.heartbeat.interval.ms": 500,  # Starting and stopping each take a few beats.
            "log.cleaner.dedupe.buffer.size": 16 << 20,
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        self.write_configuration(self.home / "server.properties", lines)


def java_command() -> list[str]:
    """The command line up to the name of a main class."""
    jars = fetched(cache_directory() / f"kafka-{VERSION}", f"Kafka {VERSION}", _fetch_jars)
    return [str(_java()), *_JVM_FLAGS, "-cp", str(jars / "*")]


@cache
def _java() -> Path:
    home = os.environ.get("JAVA_HOME")
    for java in filter(None, [home and f"{home}/bin/java", shutil.which("java")]):
        with suppress(SetupError):
            version = re.search(r'version "(\d+)', Command([java, "-version"]).run())
            if version and int(version[1]) >= OLDEST_JAVA:
                return Path(java)
    return _fetch_java_and_maven() / "lib/jvm/bin/java"


def _fetch_java_and_maven() -> Path:
    # Together, because conda-forge's Maven would bring a JDK of its own.
    return from_conda_forge("openjdk 21.*", "maven 3.*")


def _fetch_jars(target: Path) -> None:
    maven = shutil.which("mvn") or _fetch_java_and_maven() / "bin/mvn"
    # Maven takes Java from JAVA_HOME, where it is set, and otherwise from PATH.
    env = {"JAVA_HOME": "", "PATH": f"{_java().parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    # A fetched Java knows nothing of certificate authorities added to this machine, as a
    # company's proxy needs. The user's own options come later, and win.
    store = next(filter(os.path.exists, _SYSTEM_TRUST_STORES), None)
    if store and _java().is_relative_to(cache_directory()):
        own = os.environ.get("MAVEN_OPTS", "")
        env["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore={store} {own}"
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, artifact, version in _ARTIFACTS
    )
    with TemporaryDirectory(dir=target) as scratch:
        Path(scratch, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>streamapp</groupId>"
            "<artifactId>stack</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        options = ["--batch-mode", "--quiet", "-Dmaven.repo.local=repository"]
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=.."]
        Command([maven, *options, *goal], Path(scratch), env).run(timeout=FETCH_TIMEOUT)


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()
