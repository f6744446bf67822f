"""The worker's settings, section by section."""

import re
import ssl
from datetime import datetime
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from streamapp.records import MAX_BODY, MAX_READ
from streamapp.settings.types import LOWER, Duration, Durations, Section, Size, Tls, Words


def _url(*schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        if url.get_secret_value().partition("://")[0].lower() not in schemes:
            raise ValueError(f"expected a URL that starts with {schemes[0]}://")
        return url

    return AfterValidator(check)


def _host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\[[\da-fA-F:]+\]|[\w.-]*):(\d{1,5})", address)
    if not found or not 0 < int(found[2]) <= 65535:
        raise ValueError('expected a host and port, such as "127.0.0.1:9092"')
    return found[1].strip("[]"), int(found[2])


def _address(address: str) -> str:
    _host_and_port(address)
    return address


def _brokers(brokers: list[str]) -> list[str]:
    bare = [re.sub(r"(?i)^(kafka|plaintext)://", "", broker) for broker in brokers]
    return [_address(broker if ":" in broker else f"{broker}:9092") for broker in bare]


_UPPER = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)


class Sasl(Section):
    mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], _UPPER] = "PLAIN"
    """How to log in."""
    username: str
    """The user."""
    password: SecretStr
    """The user's password."""
    allow_plaintext: bool = False
    """Log in without TLS, where anyone on the network can read along."""


class KafkaSettings(Section):
    brokers: Annotated[Words, Field(min_length=1), AfterValidator(_brokers)] = ["127.0.0.1:9092"]
    """Where to find the cluster."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "streamapp"
    """The consumer group, and the start of every topic's name."""
    partitions: Annotated[int, Field(ge=1, le=256)] = 4
    """Partitions of each pipeline, and so the most workers that can share one."""
    replication: Annotated[int, Field(ge=1)] | None = None
    """Copies of each new topic. Default: three, or as many as there are brokers."""
    session_timeout: Annotated[Duration, Field(ge=2, le=300)] = 10.0
    """How long a silent worker keeps its partitions."""
    tls: Tls = Tls()
    sasl: Sasl | None = None

    @model_validator(mode="after")
    def _no_accidental_plaintext(self) -> Self:
        if self.sasl and not self.sasl.allow_plaintext and self.tls == Tls():
            raise ValueError(
                "SASL would travel unencrypted: set kafka.tls.enabled = true, "
                "or kafka.sasl.allow_plaintext = true if that is intended"
            )
        return self


class WorkerSettings(Section):
    data_dir: Path = Path(".streamapp/data")
    """Holds the local copy of the table. Each worker claims a numbered folder within it."""
    shutdown_timeout: Annotated[Duration, Field(ge=2)] = 20.0
    """The longest time from SIGTERM to exit."""


class PostgresSettings(Section):
    url: Annotated[SecretStr, _url("postgresql", "postgres")]
    """A libpq URL. TLS goes in it, as `sslmode` and `sslrootcert`."""
    password: SecretStr | None = None
    """The password, if it is not in the URL."""
    max_conns: Annotated[int, Field(ge=1)] = 10
    """The most connections that one pipeline of one worker opens, besides one for checks."""
    pgbouncer: bool = False
    """Keep no prepared statements, for a pooler in transaction mode."""


class StreamLimits(Section):
    max_msgs: Annotated[int, Field(ge=-1)] = -1
    """Messages that a new stream keeps; -1 for no limit."""
    max_bytes: Annotated[Size, Field(ge=-1)] = -1
    """Bytes that a new stream keeps; -1 for no limit."""
    max_age: Duration = 7 * 86400.0
    """How long a new stream keeps a message; 0 for no limit."""
    discard: Annotated[Literal["old", "new"], LOWER] = "old"
    """Which messages a full stream gives up."""
    storage: Annotated[Literal["file", "memory"], LOWER] = "file"
    """Where a new stream lives."""
    replicas: Annotated[int, Field(ge=1, le=5)] = 1
    """Copies of a new stream."""


class ConsumerRules(Section):
    backoff: Durations = [5.0, 30.0, 120.0]
    """The retry delays of pipelines fed by NATS. The last one repeats."""
    max_deliver: Annotated[int, Field(ge=1)] = 5
    """Their attempts in all. Neither this nor `backoff` is sent to JetStream."""
    ack_wait: Annotated[Duration, Field(gt=0)] = 10.0
    """How long JetStream waits for the bridge before it redelivers."""
    max_ack_pending: Annotated[int, Field(ge=1)] = 10_000
    """The most messages between JetStream and Kafka at one time."""
    deliver_policy: Annotated[
        Literal["all", "new", "last", "last_per_subject", "sequence", "time"], LOWER
    ] = "all"
    """Where a new consumer starts."""
    start_sequence: Annotated[int, Field(ge=0)] = 0
    """For the policy `sequence`."""
    start_time: datetime | None = None
    """For the policy `time`."""


class NatsAuth(Section):
    token: SecretStr | None = None
    """Log in with a token."""
    user: str | None = None
    """Log in as this user."""
    password: SecretStr | None = None
    """The user's password."""
    credentials_file: Path | None = None
    """Log in with a `.creds` file."""


class NatsSettings(Section):
    url: Annotated[SecretStr, _url("nats", "tls")]
    """One server, or several with commas between them."""
    mode: Annotated[Literal["jetstream", "core"], LOWER] = "jetstream"
    """Core NATS loses what is published while no worker listens."""
    domain: Annotated[str, Field(pattern=r"^[^\s.*>]{0,255}$")] = ""
    """The JetStream domain with the streams, such as the hub's when `url` is a leaf node."""
    api_prefix: Annotated[str, Field(pattern=r"^([^\s.*>]+\.?)*$", max_length=255)] = ""
    """In place of `domain`: the prefix under which another account's `$JS.API` is imported."""
    stream_limits: StreamLimits = StreamLimits()
    consumer_rules: ConsumerRules = ConsumerRules()
    auth: NatsAuth = NatsAuth()
    tls: Tls = Tls()

    @model_validator(mode="after")
    def _one_jetstream(self) -> Self:
        if self.domain and self.api_prefix:
            raise ValueError("domain and api_prefix each choose a JetStream: set only one")
        return self


class RabbitMqSettings(Section):
    url: Annotated[SecretStr, _url("amqp", "amqps")]
    """The broker and virtual host. For a cluster, several such URLs with commas between them."""
    password: SecretStr | None = None
    """The password, if it is not in the URL."""
    tls: Tls = Tls()


class DlqSettings(Section):
    enabled: bool = False
    """Also copy dead letters to a NATS subject, for pipelines fed by JetStream."""
    subject: str = ""
    """That subject."""
    settled_retention: Annotated[Duration, Field(gt=0)] = 30 * 86400.0
    """How long the index keeps a resolved or discarded dead letter. Open ones stay for ever."""


class _Listening(Section):
    addr: str

    @property
    def host(self) -> str:
        return _host_and_port(self.addr)[0] or "0.0.0.0"

    @property
    def port(self) -> int:
        return _host_and_port(self.addr)[1]


class MonitoringSettings(_Listening):
    addr: Annotated[str, AfterValidator(_address)] = "127.0.0.1:6066"
    """Where the worker serves its pages; ":6066" is every interface."""
    health_timeout: Annotated[Duration, Field(gt=0)] = 2.0
    """How long a dependency may take to answer its check."""


class IngressSettings(_Listening):
    addr: Annotated[str, AfterValidator(_address)] = "127.0.0.1:6080"
    """Where pipelines with `source = "http"` take messages; ":6080" is every interface."""
    max_body: Annotated[Size, Field(ge=1, le=MAX_READ)] = MAX_BODY
    """The largest body, in bytes. One above the default is kept only as a dead letter."""
    max_requests: Annotated[int, Field(ge=1, le=500)] = 100
    """The most requests in flight for one pipeline, in one worker."""
    cert_file: Path | None = None
    """Serve HTTPS, with this certificate and its chain."""
    key_file: Path | None = None
    """Its key, if that is not in the same file."""

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"127(\.\d+){3}|::1|localhost", self.host))

    def tls_context(self) -> ssl.SSLContext | None:
        files = Tls(cert_file=self.cert_file, key_file=self.key_file)
        return files.context(ssl.Purpose.CLIENT_AUTH)


class ConsoleUser(Section):
    password: Annotated[SecretStr, Field(min_length=1)]
    """The user's password."""


def _user(value: object) -> object:
    return value if isinstance(value, dict) else {"password": value}


def _networks(addresses: list[str]) -> list[str]:
    try:
        return [str(ip_network(address, strict=False)) for address in addresses]
    except ValueError:
        raise ValueError('expected addresses or networks, such as "10.0.0.0/24"') from None


def _hosts(names: list[str]) -> list[str]:
    hosts = [re.sub(r"^https?://|/.*", "", name.lower()) for name in names]
    if not all(re.fullmatch(r"[\w.-]+(:\d+)?", host) for host in hosts):
        raise ValueError('expected names without wildcards, such as "streamapp.example.org"')
    return hosts


class ConsoleSettings(Section):
    users: dict[str, Annotated[ConsoleUser, BeforeValidator(_user)]] = {}
    """Who may log in: a section `[console.users.NAME]` for each."""
    user_header: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""
    """The header in which a proxy names the user whom it has logged in."""
    trusted_proxies: Annotated[Words, AfterValidator(_networks)] = []
    """The addresses or networks from which that header is believed."""
    allowed_hosts: Annotated[Words, AfterValidator(_hosts)] = []
    """Names that the console answers to, besides addresses, localhost and this host's name."""

    @model_validator(mode="after")
    def _header_needs_proxies(self) -> Self:
        if bool(self.user_header) != bool(self.trusted_proxies):
            raise ValueError("user_header and trusted_proxies work together: set both or neither")
        return self


class LogSettings(Section):
    level: Annotated[Literal["debug", "info", "warn", "warning", "error"], LOWER] = "info"
    """The least that is logged."""
    format: Annotated[Literal["text", "json"], LOWER] = "text"
    """One line of text, or one JSON object, for each event."""


def _collector(endpoint: str) -> str:
    if not re.fullmatch(
        r"((?i:https?)://)?(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?|", endpoint
    ):
        raise ValueError('expected an address such as "collector:4318", or an http(s) URL')
    return endpoint


class TelemetrySettings(Section):
    enabled: bool = False
    """Export OpenTelemetry spans. Needs the extra `otel`."""
    endpoint: Annotated[str, AfterValidator(_collector)] = ""
    """The OTLP/HTTP collector, as `host:port` or a URL. Default: `OTEL_EXPORTER_OTLP_ENDPOINT`."""
    insecure: bool = False
    """Reach a `host:port` by HTTP rather than HTTPS."""
    sample_ratio: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The share to trace of messages without a `traceparent`. Others follow its sampled flag."""

    @property
    def url(self) -> str | None:
        if not self.endpoint:
            return None
        scheme, _, rest = self.endpoint.rpartition("://")
        host, _, path = rest.partition("/")
        return f"{scheme or ('http' if self.insecure else 'https')}://{host}/{path or 'v1/traces'}"


class Settings(Section):
    stack: Path | None = None
    """The folder of a local stack, whose servers are used wherever no address is given."""
    kafka: KafkaSettings = KafkaSettings()
    worker: WorkerSettings = WorkerSettings()
    postgres: PostgresSettings | None = None
    nats: NatsSettings | None = None
    rabbitmq: RabbitMqSettings | None = None
    dlq: DlqSettings = DlqSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
    ingress: IngressSettings = IngressSettings()
    console: ConsoleSettings = ConsoleSettings()
    log: LogSettings = LogSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    pipelines: dict[str, dict[str, Any]] = Field(default={}, repr=False)
    """Each section is checked against its own pipeline's settings, when that is loaded."""
