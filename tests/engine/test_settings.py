import io

import pytest
from click.testing import CliRunner

from streamapp import SetupError
from streamapp.cli import main
from streamapp.cli.send import json_bodies
from streamapp.errors import StreamappError
from streamapp.settings.load import load
from streamapp.settings.plans import load_plans

CLEAN = '[postgres]\nurl = "postgresql://db/é"\n[nats]\nurl = "nats://n"\n[pipelines.telegrams]\n'


@pytest.fixture
def read(tmp_path):
    def read(text, flags={}, **environ):  # noqa: B006
        path = tmp_path / "streamapp.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, flags, environ)

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[kafka]\nbrokres = []", "kafka.brokres is unknown: did you mean kafka.brokers?"),
        ("[kafak]", "kafak is unknown: did you mean kafka?"),
        ('prefix = "a"', "prefix is unknown: did you mean kafka.prefix?"),
        ("[postgres]", "postgres.url is required"),
        ('kafka = "a"', "kafka must be a section"),
        ('[kafka]\nsession_timeout = "soon"', "kafka.session_timeout: expected a duration"),
        ('[kafka]\nbrokers = "a:b"', "kafka.brokers: expected a host and port"),
        ("[kafka]\nprefix = a", "is not valid TOML: Invalid value (at line 2"),
        ('[kafka.sasl]\nusername = "a"\npassword = "b"', "SASL would travel unencrypted"),
        ('[postgres]\nurl_file = "absent"', "url_file: cannot read absent"),
        ('[kafka]\nprefix\u00a0= "a"', "It has no-break spaces"),
        (b"\xff\xff", "save it as UTF-8"),
        ("#" * 1_000_001, "over 1 MB"),
        (CLEAN + "timout = 1", "did you mean pipelines.telegrams.timeout?"),
        (CLEAN + "retry.backof = []", "did you mean pipelines.telegrams.retry.backoff?"),
        ("[pipelines.telegram]", "did you mean [pipelines.telegrams]?"),
        ("", "no pipeline is configured"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_setting_is_named_with_its_remedy(read, text, message):
    with pytest.raises(SetupError) as error:
        load_plans(read(text))
    assert message in str(error.value)


def test_a_wrong_secret_is_not_quoted(read):
    with pytest.raises(SetupError) as error:
        read('[postgres]\nurl = "mysql://ann:hunter2@db"')
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding, newline):
    assert read(CLEAN.replace("\n", newline).encode(encoding)) == read(CLEAN)


def test_variables_override_the_file_and_flags_override_both(read, tmp_path):
    (tmp_path / "secret").write_text("postgresql://from/file\n")
    settings = read(
        CLEAN + '[log]\nlevel = "debug"',
        {"log.level": "error"},
        STREAMAPP_LOG__LEVEL="warning",
        STREAMAPP_KAFKA__BROKERS="a:1, b",
        STREAMAPP_POSTGRES__URL_FILE=str(tmp_path / "secret"),
        STREAMAPP_PIPELINES__TELEGRAMS__TIMEOUT="1m30s",
        STREAMAPP_PORT="tcp://set-by-kubernetes:6066",
    )
    assert (settings.log.level, settings.kafka.brokers) == ("error", ["a:1", "b:9092"])
    assert settings.postgres.url.get_secret_value() == "postgresql://from/file"
    assert load_plans(settings)[0].options.timeout == 90


def test_init_writes_a_file_that_loads_with_the_default_schedules(tmp_path):
    path = str(tmp_path / "streamapp.toml")
    assert CliRunner().invoke(main, ["init", path]).exit_code == 0
    again = CliRunner().invoke(main, ["init", path])
    assert again.exit_code == 1 and "add --force" in again.output

    telegrams, alarms = (
        plan.schedule for plan in load_plans(load(tmp_path / "streamapp.toml", environ={}))
    )
    assert [telegrams.delay_after(n) for n in range(1, 6)] == [5, 30, 120, 120, None]
    assert [alarms.delay_after(n) for n in range(1, 7)] == [1, 2, 4, 8, 16, None]


@pytest.mark.parametrize(
    ("saved", "bodies"),
    [
        (b'{"id": 1}\r\n\r\n{"id": 2}', [b'{"id": 1}', b'{"id": 2}']),
        ('{"id": "é"}\n'.encode("utf-16"), ['{"id": "é"}'.encode()]),
        (b'\xef\xbb\xbf[\n {"id": 1},\n {"id": [2]}\n]', [b'{"id": 1}', b'{"id": [2]}']),
        (b'{\n"id": 1\n}\n{\n"id": 2\n}', [b'{\n"id": 1\n}', b'{\n"id": 2\n}']),
        (b'{"id": 1\n\xff junk\n{"id": 2}', [b'{"id": 1', b"\xff junk", b'{"id": 2}']),
        (b'{"a": {"b": 1}\n}', [b'{"a": {"b": 1}\n}']),
        (b"[[1], [2]]", [b"[1]", b"[2]"]),
        (b'[ {"load": NaN} , -Infinity ]', [b'{"load": NaN}', b"-Infinity"]),
        (b"[]\n[1.10]\n{junk", [b"1.10", b"{junk"]),
    ],
)
def test_send_reads_json_as_people_save_it(saved, bodies):
    assert list(json_bodies(io.BytesIO(saved))) == bodies


@pytest.mark.parametrize("saved", [b'[{"id": 1}, {"id": ', b'{\n"id": 1,\n}', b'[{"id": 1}'])
def test_send_refuses_a_broken_document_before_sending_any_of_it(saved):
    with pytest.raises(StreamappError, match="not valid JSON"):
        next(json_bodies(io.BytesIO(saved)))
