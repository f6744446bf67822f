import certifi
import pytest

from agents.telegrams.reading import CAATSM_CATEGORIES
from streamapp import SetupError
from streamapp.settings.load import load
from streamapp.settings.plans import load_plan

SERVERS = """
[postgres]
url = "postgres://127.0.0.1/aviation"
[nats]
url = "nats://127.0.0.1:4222"
"""
LEAST = SERVERS + '[publisher]\ntopic = "telegram.json"\n'
EVERYTHING = f"""
[kafka]
brokers = ["127.0.0.1:19092"]
[nats]
url = "127.0.0.1:4222"
mode = "jetstream"
stream = "AFTN"
consumer = "reader"
client = "serial-client"
cluster = "tele-cluster"
publish_stream = "AFTN_OUT"
dlq_stream = "AFTN_DLQ"
auto_provision = false
[nats.stream_limits]
max_msgs = 5000
max_age = "168h"
[nats.consumer_rules]
max_deliver = 4
ack_wait = "0s"
replay_policy = "instant"
backoff = ["5s", "30s", "2m", "5m"]
start_sequence = 0
start_time = ""
[nats.auth]
token = ""
credentials_file = ""
tls_enabled = true
tls_ca_file = "{certifi.where()}"
tls_cert_file = ""
[subscription]
topic = "aftn.serial"
queue_group = "tele-queue"
[publisher]
topic = "aftn.json"
[dlq]
enabled = true
subject = "caatsm.dlq"
[postgres]
url = "postgres://127.0.0.1/aviation?sslmode=disable"
max_conns = 20
min_conns = 2
[app]
batch_size = 50
[timeouts]
ack_wait = "45s"
close = "10s"
[log]
level = "warn"
format = "console"
output = ["stdout"]
[log.sampling]
initial = 100
[telemetry]
enabled = false
[monitoring]
addr = ":2113"
enable_metrics = true
[aftn]
validation_enabled = true
message_gap_threshold = "5m"
enable_sequence_gap_detection = true
"""


@pytest.fixture
def read(tmp_path):
    def plan(text, **environ):
        (tmp_path / "config.toml").write_text(text)
        environ["CAATSM_CONFIG_FILE"] = str(tmp_path / "config.toml")
        return load_plan(load(environ=environ), "telegrams")

    return plan


def test_a_full_file_is_translated_with_one_warning(read, caplog):
    plan = read(EVERYTHING)
    options, nats = plan.options, plan.settings.nats
    assert (options.subject, options.stream, options.consumer) == ("aftn.serial", "AFTN", "reader")
    assert (options.publish_subject, options.publish_stream) == ("aftn.json", "AFTN_OUT")
    assert set(options.publish_categories) == CAATSM_CATEGORIES
    assert (options.aftn.validation_enabled, options.aftn.message_gap_threshold) == (True, 300)
    assert (plan.schedule.delays, plan.schedule.max_deliver) == ((5, 30, 120, 300), 4)
    assert nats.url.get_secret_value() == "nats://127.0.0.1:4222"
    assert (nats.consumer_rules.ack_wait, nats.stream_limits.max_bytes) == (45, 64 * 2**20)
    assert (str(nats.tls.ca_file), nats.tls.cert_file) == (certifi.where(), None)
    assert nats.auth.token is nats.auth.credentials_file is None
    assert (plan.settings.log.format, plan.settings.monitoring.addr) == ("text", ":2113")
    [warning] = caplog.messages
    assert all(key in warning for key in ("nats.client", "app.batch_size", "log.sampling.initial"))


def test_its_defaults_apply_but_never_read_the_output(read, caplog):
    plan = read(LEAST)
    assert (plan.options.stream, plan.options.consumer) == ("TELEGRAM", "telegram-consumer")
    assert (plan.settings.log.format, plan.settings.monitoring.addr) == ("json", ":2112")
    assert plan.options.subject == "telegram.serial"
    assert "subscription.topic is not set" in caplog.text
    assert read(LEAST.replace("telegram.json", "parsed")).options.subject == "telegram.>"


def test_what_is_switched_off_stays_off(read):
    text = '[monitoring]\ndisabled = true\n[nats.auth]\ntls_ca_file = "ca.pem"'
    settings = read(LEAST + text).settings
    assert (settings.monitoring.addr, settings.nats.tls.context()) == ("127.0.0.1:2112", None)


def test_variables_work_in_both_spellings_and_ours_come_last(read):
    plan = read(
        LEAST + '[pipelines.telegrams]\nsubject = "file"\npublish_categories = ["EST"]',
        CAATSM_SUBSCRIPTION_TOPIC="variable",
        CAATSM_NATS_CONSUMER_RULES_MAX_DELIVER="7",
        CAATSM_NATS__CONSUMER_RULES__BACKOFF="1s,2s",
        CAATSM_AFTN__VALIDATION_ENABLED="true",
        CAATSM_NATS_STREAM="THEIRS",
        STREAMAPP_PIPELINES__TELEGRAMS__STREAM="OURS",
        CAATSM_PORT="tcp://127.0.0.1:2112",
        POSTGRES_URL="postgres://127.0.0.1/other",
    )
    assert (plan.options.subject, plan.options.stream) == ("variable", "OURS")
    assert (plan.schedule.delays, plan.schedule.max_deliver) == ((1, 2), 7)
    assert plan.options.aftn.validation_enabled
    assert plan.options.publish_categories == ["EST"]
    assert plan.settings.postgres.url.get_secret_value().endswith("/other")


def test_our_own_file_may_use_its_keys_without_getting_its_defaults(read):
    text = 'stream = "AFTN"\n[aftn]\nvalidation_enabled = true\n[pipelines.telegrams]'
    plan = read(SERVERS + text, POSTGRES_URL="postgres://127.0.0.1/other")
    assert (plan.options.stream, plan.options.aftn.validation_enabled) == ("AFTN", True)
    assert plan.options.consumer is plan.options.publish_categories is None
    assert plan.settings.monitoring.host == "127.0.0.1"
    assert plan.settings.postgres.url.get_secret_value().endswith("/aviation")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (LEAST + "[subscription]\ntopik = 'a'", "did you mean subscription.topic"),
        (LEAST + "[aftn]\nvalidation = true", "did you mean aftn.validation_enabled"),
        (LEAST.replace("[nats]", "[nats]\nconsumr = 'a'"), "did you mean nats.consumer\\?"),
        (LEAST + "[log]\nlevle = 'info'", "did you mean log.level"),
        (SERVERS + "[subscription]\ntopic = 'a'", "publisher.topic is required"),
        (LEAST + "[pipelines.telegrams]\npublish_categories = ['AR']", "'AR' is unknown"),
        (LEAST + "[pipelines.telegrams]\nkey_fields = 'origin'", "choose from 'category'"),
    ],
)
def test_a_mistake_is_still_an_error(read, text, complaint):
    with pytest.raises(SetupError, match=complaint):
        read(text)
