"""Secrets stay out of what is shown, however they are written."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from streamapp import Pipeline, SetupError, redaction
from streamapp.settings.load import load
from streamapp.settings.plans import load_plan
from tests.security.support import assert_hidden, trouble
from tests.support.waiting import eventually

SECRETS = ["zq7#x", "p@ss/w:rd?%41&more", "back\\slash and  'two' \"spaces\"", "not://a-url-at-all"]
KEYS = [
    "KAFKA__SASL__PASSWORD",
    "POSTGRES__PASSWORD",
    "NATS__AUTH__PASSWORD",
    "NATS__AUTH__TOKEN",
    "RABBITMQ__PASSWORD",
    "CONSOLE__USERS__ANN__PASSWORD",
    "PIPELINES__ALARMS__RT__TOKEN",
]
PLAIN = {
    "KAFKA__SASL__USERNAME": "streamapp",
    "KAFKA__TLS__ENABLED": "true",
    "POSTGRES__URL": "postgresql://127.0.0.1:1/none",
    "NATS__URL": "nats://127.0.0.1:1",
    "RABBITMQ__URL": "amqp://127.0.0.1:1",
    "PIPELINES__ALARMS__DESK": "builtin",
    "PIPELINES__ALARMS__RT__URL": "https://127.0.0.1:1",
}


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", [])


def settings_from(variables):
    return load(environ={f"STREAMAPP_{key}": value for key, value in (PLAIN | variables).items()})


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("in_file", [False, True])
def test_settings_hold_a_secret_without_showing_it(secret, in_file, tmp_path):
    (file := tmp_path / "secret").write_bytes(f"\ufeff{secret}\r\n".encode())
    given = {f"{key}_FILE": str(file) for key in KEYS} if in_file else dict.fromkeys(KEYS, secret)
    settings = settings_from(given | {"PIPELINES__ALARMS__DESK_OPTIONS__TOKEN": secret})
    plan = load_plan(settings, "alarms")

    assert settings.kafka.sasl.password.get_secret_value() == secret
    assert plan.options.rt.token.get_secret_value() == secret
    assert_hidden([secret, repr(secret)[1:-1]], f"{settings!r} {settings} {plan!r}")
    with pytest.raises(SetupError) as error:
        settings_from(given | {"KAFKA__SASL__PASWORD": secret, "NATS__URL": secret})
    assert_hidden([secret], str(error.value))


@pytest.mark.parametrize("secret", SECRETS[1:])
@pytest.mark.parametrize("key", ["POSTGRES__PASSWORD", "PIPELINES__ALARMS__DESK_OPTIONS__API_KEY"])
def test_a_secret_that_other_code_quotes_is_masked(secret, key):
    load_plan(settings_from(dict.fromkeys(KEYS, "x") | {key: secret}), "alarms")
    error = ValueError(f"{secret} {quote(secret, safe='')} {secret!r}")
    assert redaction.explain(error).replace("'", "") == "*** *** ***"


def test_a_secret_that_starts_with_another_is_masked_whole():
    secrets = ["a-common-start" + "-and-more" * count for count in range(8)]
    for secret in secrets:
        redaction.remember(secret)
    assert {redaction.redact(secret) for secret in secrets} == {"***"}


def refusing_desk(token):
    raise ValueError(f"{token} is not a token")


def test_a_desk_that_quotes_a_short_option_does_not_show_it():
    desk = {
        "DESK": f"{__name__}:refusing_desk",
        "DESK_OPTIONS__TOKEN": "zq7#x",
        "INSTALLATION": "a",
    }
    variables = {f"PIPELINES__ALARMS__{key}": value for key, value in desk.items()}
    with pytest.raises(SetupError, match="ValueError: <token> is not a token"):
        load_plan(settings_from(dict.fromkeys(KEYS, "x") | variables), "alarms")


@pytest.mark.parametrize("server", ["postgres", "nats", "rabbitmq"])
@pytest.mark.parametrize("password", ["1/zq7", "1#zq7", "1?zq7", "zq7/x", "zq7@127.0.0.1:1/zq7"])
async def test_a_password_that_breaks_its_url_is_refused_unseen(server, password):
    """The user's name is an address, so that even a misreading would stay on loopback."""
    scheme = {"postgres": "postgresql", "nats": "nats", "rabbitmq": "amqp"}[server]
    with pytest.raises(SetupError, match=r"(?i)percent-encode") as error:
        await trouble(server, {"url": f"{scheme}://127.0.0.1:{password}@127.0.0.1:1/"})
    assert "zq7" not in str(error.value)


leaky = Pipeline("leaky")


@leaky.handler
async def leak(message):
    raise RuntimeError(f"refused {SECRETS[1]} at amqp://user:{quote(SECRETS[0])}@127.0.0.1")


@pytest.mark.xdist_group("security")
async def test_a_handler_that_quotes_secrets_leaves_none_in_logs_or_dead_letters(servers, site):
    site.configure({"pipelines.leaky": {"module": __name__, "retry": {"max_deliver": 1}}})
    site.configure({"log": {"level": "debug", "format": "json"}})
    worker = await site.worker(STREAMAPP_RABBITMQ__PASSWORD=SECRETS[1])
    await site.produce(site.topics("leaky").input, [b"{}"])
    [letter] = await eventually(lambda: site.dead_letters("leaky"))
    await eventually(site.indexed)
    page = await worker.get(f"/console/dead-letters/{letter['id']}")

    assert letter["error"] == "refused *** at amqp://***@127.0.0.1"
    assert letter["error"] in worker.log
    assert letter["error"] in page.text
    assert_hidden(SECRETS, json.dumps(letter) + worker.log + page.text)


@pytest.mark.xdist_group("security")
async def test_faust_send_is_refused(site):
    site.configure({"pipelines.jobs.module": "tests.support.pipelines"})
    command = [Path(sys.executable).with_name("faust"), "-A", "streamapp.app", "send", "topic", "1"]
    result = subprocess.run(
        command,
        cwd=site.directory,
        env=site.environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 1
    assert result.stderr.strip().endswith("publish with `streamapp send`")
    assert "Traceback" not in result.stderr
