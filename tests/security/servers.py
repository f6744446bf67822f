"""Real servers with TLS and logins. The user `streamapp` has the rights in docs/how-to/security.md.

Each keeps its plain port for the administrator.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import psutil
from cryptography.hazmat.primitives import serialization

from streamapp.stack import Stack
from streamapp.stack.servers.kafka import java_command
from tests.security.certificates import Certificates
from tests.security.kafka_admin import add_scram_login, grant
from tests.support.site import ROOT

# One is too short to be masked, and all have characters that mean something in a URL.
PASSWORDS = {
    "kafka": "k@fka/p:ss#w?rd%41&x",
    "postgres": "p@stgres/p:ss#w?rd%41",
    "nats": "n@t/s#7",
    "rabbitmq": "r@bbit/p:ss#w?rd%41",
}
KAFKA_USERS = ("streamapp", "limited")
LISTENERS = {"tls": "SSL", "mutual": "SSL", "login": "SASL_SSL", "bare": "SASL_PLAINTEXT"}


def documented(heading):
    """The first block of code under a heading of docs/how-to/security.md."""
    page = (ROOT / "docs/how-to/security.md").read_text()
    return re.search(rf"\n### {heading}\n.*?```\w*\n(.*?)```", page, re.S)[1]


class Servers:
    def __init__(self, directory):
        self.directory = directory
        self.certificates = Certificates(directory)
        self.stack = Stack(directory / "stack")

    def start(self):
        self._configure_kafka()
        self._configure_nats()
        self._configure_rabbitmq()
        self.stack.up(["postgres"])
        self._configure_postgres()
        self.stack.stop("postgres")
        self.stack.up()
        self._install_tools()
        for bits in (256, 512):
            add_scram_login(self.stack, "streamapp", PASSWORDS["kafka"], bits)
        asyncio.run(grant(self.stack, documented("Kafka ACLs")))
        self.sql(f"CREATE ROLE streamapp LOGIN PASSWORD '{PASSWORDS['postgres']}'")

    def sql(self, script, database="postgres"):
        self.shell(f"psql --set=ON_ERROR_STOP=1 --command {shlex.quote(script)}", database)

    def shell(self, script, database="postgres"):
        """Run a script as the administrator of every server."""
        environment = os.environ | {
            "PATH": f"{self.directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "KAFKA_ADMIN": f"--bootstrap-server {self.stack.kafka_brokers[0]}",
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.stack.port("postgres")),
            "PGUSER": "postgres",
            "PGPASSWORD": re.search(r":(\w+)@", self.stack.postgres_url)[1],
            "PGDATABASE": database,
        }
        result = subprocess.run(
            ["sh", "-e", "-c", script], env=environment, capture_output=True, text=True, timeout=200
        )
        assert result.returncode == 0, result.stdout + result.stderr

    # Sections of settings, each right unless it is changed.

    def kafka(self, listener="login", host="127.0.0.1", tls=None, **sasl):
        section = {"brokers": [f"{host}:{self.stack.port(f'kafka.{listener}')}"]}
        if listener != "bare":
            section["tls"] = self.certificates.tls if tls is None else tls
        if LISTENERS[listener].startswith("SASL"):
            section["sasl"] = {"username": "streamapp", "password": PASSWORDS["kafka"], **sasl}
        return section

    def nats(self, host="127.0.0.1", tls=None, user="streamapp", password=PASSWORDS["nats"]):
        return {
            "url": f"nats://{host}:{self.stack.port('nats')}",
            "tls": self.certificates.tls if tls is None else tls,
            "auth": {"user": user, "password": password},
        }

    def rabbitmq(self, host="127.0.0.1", tls=None, password=PASSWORDS["rabbitmq"]):
        return {
            "url": f"amqps://streamapp@{host}:{self.stack.port('rabbitmq.tls')}/",
            "tls": self.certificates.tls if tls is None else tls,
            "password": password,
        }

    def postgres(self, host="127.0.0.1", tls=None, password=PASSWORDS["postgres"], db="postgres"):
        names = {"ca_file": "sslrootcert", "cert_file": "sslcert", "key_file": "sslkey"}
        tls = self.certificates.tls if tls is None else tls
        query = urlencode({"sslmode": "verify-full"} | {names[key]: tls[key] for key in tls})
        address = f"{host}:{self.stack.port('postgres')}"
        return {"url": f"postgresql://streamapp@{address}/{db}?{query}", "password": password}

    def _configure_kafka(self):
        port = self.stack.port
        listeners = [f"PLAINTEXT://127.0.0.1:{port('kafka')}"]
        listeners += [f"{it.upper()}://127.0.0.1:{port(f'kafka.{it}')}" for it in LISTENERS]
        protocols = ",".join(f"{name.upper()}:{kind}" for name, kind in LISTENERS.items())
        users = " ".join(f'user_{user}="{PASSWORDS["kafka"]}"' for user in KAFKA_USERS)
        lines = [
            f"listeners={','.join(listeners)},CONTROLLER://127.0.0.1:{port('kafka.controller')}",
            f"advertised.listeners={','.join(listeners)}",
            f"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,{protocols}",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={self._as_pkcs8(self.certificates.server)}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={self.certificates.ca}",
            "ssl.principal.mapping.rules=RULE:^.*CN=([^,]+).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth=required",
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.bare.sasl.enabled.mechanisms=PLAIN",
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",
        ]
        module = "org.apache.kafka.common.security"
        for listener in ("login", "bare"):
            plain = f"{module}.plain.PlainLoginModule required {users};"
            lines.append(f"listener.name.{listener}.plain.sasl.jaas.config={plain}")
        for bits in (256, 512):
            scram = f"{module}.scram.ScramLoginModule required;"
            lines.append(f"listener.name.login.scram-sha-{bits}.sasl.jaas.config={scram}")
        self.stack.configure("kafka", "\n".join(lines))

    def _as_pkcs8(self, path):
        """Java reads no other form of key."""
        key = serialization.load_pem_private_key(Path(path).read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        text = Path(path).read_bytes()
        converted = self.directory / "kafka.pem"
        converted.write_bytes(key + text[text.index(b"-----BEGIN CERTIFICATE") :])
        return converted

    def _configure_nats(self):
        files, password = self.certificates, PASSWORDS["nats"]
        self.stack.configure(
            "nats",
            f"""
            tls {{ cert_file: "{files.server}", key_file: "{files.server}"
                   ca_file: "{files.ca}", verify: true, timeout: 10 }}
            authorization {{ timeout: 10, users: [
                {{ user: admin, password: "{password}" }}
                {{ user: streamapp, password: "{password}"
                   {documented("NATS permissions")} }}
            ] }}
            """,
        )

    def _configure_rabbitmq(self):
        files = self.certificates
        user, configure, write, read = shlex.split(documented("RabbitMQ permissions"))[-4:]
        rights = {"guest": (".*", ".*", ".*"), user: (configure, write, read)}
        passwords = {"guest": "guest", user: PASSWORDS["rabbitmq"]}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": it, "password": passwords[it], "tags": []} for it in rights],
            "permissions": [
                {"user": it, "vhost": "/", "configure": configure, "write": write, "read": read}
                for it, (configure, write, read) in rights.items()
            ],
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))
        self.stack.configure(
            "rabbitmq",
            f"load_definitions = {self.directory / 'definitions.json'}\n"
            f"listeners.ssl.default = 127.0.0.1:{self.stack.port('rabbitmq.tls')}\n"
            f"ssl_options.cacertfile = {files.ca}\n"
            f"ssl_options.certfile = {files.server}\n"
            f"ssl_options.keyfile = {files.server}\n"
            "ssl_options.verify = verify_peer\n"
            "ssl_options.fail_if_no_peer_cert = true\n",
        )

    def _configure_postgres(self):
        data = (self.stack.directory / "postgres/data").resolve()
        for file in (self.certificates.server, self.certificates.ca):
            os.chown(shutil.copy(file, data), data.stat().st_uid, data.stat().st_gid)
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 scram-sha-256\n"
            "hostssl all streamapp 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n"
        )
        self.stack.configure(
            "postgres",
            "ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.pem'\n"
            "ssl_ca_file = 'ca.pem'",
        )

    def _install_tools(self):
        """Each server's own tools, under their usual names."""
        tools = {"kafka-topics.sh": [*java_command(), "org.apache.kafka.tools.TopicCommand"]}
        tools["psql"] = [Path(psutil.Process(self.stack.pid("postgres")).exe()).with_name("psql")]
        broker = psutil.Process(self.stack.pid("rabbitmq")).environ()
        kept = ("HOME", "PATH", "ERL_EPMD_PORT", "ERL_LIBS", "RABBITMQ_NODENAME")
        script = Path(broker["RABBITMQ_PLUGINS_DIR"]).with_name("escript") / "rabbitmqctl"
        variables = [f"{name}={broker[name]}" for name in kept]
        tools["rabbitmqctl"] = ["env", *variables, "LC_ALL=C.UTF-8", "escript", script]
        (self.directory / "bin").mkdir()
        for name, command in tools.items():
            tool = self.directory / "bin" / name
            tool.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
            tool.chmod(0o755)
