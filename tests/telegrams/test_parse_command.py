import json
import subprocess
import sys

from click.testing import CliRunner

from agents.telegrams.commands import parse
from tests.telegrams.support import arrival

PARSE = [sys.executable, "-c", "from agents.telegrams.commands import parse; parse()", "-"]


def test_an_unusable_telegram_is_named_and_the_rest_are_printed():
    broken = arrival("TMQ0002").replace(b"-RKSI-ZBTJ1604", b"")
    log = arrival() + broken + arrival("TMQ0003")
    result = CliRunner().invoke(parse, ["--json", "-"], input=log)
    documents = [json.loads(line) for line in result.stdout.splitlines()]
    assert [document["messageId"] for document in documents] == ["TMQ0001", "TMQ0003"]
    assert documents[0]["bodyData"]["aircraft_id"] == "CCA1234"
    assert result.stderr.startswith("standard input, line 6: telegram TMQ0002: ")
    assert result.exit_code == 1


def test_a_missing_or_empty_file_is_one_line(tmp_path):
    (tmp_path / "empty").touch()
    for name, complaint in [("absent", "No such file"), ("empty", "is empty"), ("", "directory")]:
        result = CliRunner().invoke(parse, [str(tmp_path / name)])
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert complaint in result.stderr


def test_message_text_cannot_drive_the_terminal():
    text = "ZCZC TMQ1 141605\nGG ZBTJZPZX\n141604 ZBACZQZX\nHELLO \x1b[2J\x9b2J\u202e\nNNNN"
    result = CliRunner().invoke(parse, ["-"], input=text.encode())
    assert result.exit_code == 0
    assert result.stdout.rstrip("\n").isprintable()
    assert json.loads(result.stdout)["content"] == text


def test_it_streams_and_ends_quietly_when_its_reader_leaves():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(PARSE, bufsize=0, **pipes) as process:
        process.stdin.write(arrival() * 2)
        assert json.loads(process.stdout.readline())["messageId"] == "TMQ0001"
        process.stdout.close()
        process.stdin.write(arrival() * 2)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
