"""``streamapp dlq`` and ``streamapp status``, as an operator runs them."""

import asyncio
import base64
import json
import os
import re
import shlex
import sys
import tomllib

import pytest
import tomli_w
from click.testing import CliRunner

from streamapp.cli import main
from tests.deadletters.support import letter, resolution
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

ESCAPES = "\x1b[2J\x9b31m\u202e[bold red]\x07"


def hint(result, purpose):
    (command,) = re.findall(rf"^{purpose}: +streamapp dlq (.*)", result.stderr, re.MULTILINE)
    return shlex.split(command)


async def test_three_causes_are_understood_and_cleared_by_following_the_hints(rig):
    errors = ["order {} is late"] * 3 + ["no user u{} (HTTP 404)"] * 2 + ["disk {} is full"]
    await rig.append(*(letter(n, errors[n % 6].format(n)) for n in range(60)))
    assert re.search(r"jobs +0 +0 +0 +60 +0", (await rig.site.cli("status")).stdout)

    groups = await rig.dlq(*hint(await rig.dlq("list", "--since", "1h"), "Sort by cause"))
    assert re.findall(r"g\w{8} +(\d+) .*:\d\d  (.*)", groups.stdout) == [
        ("30", "order # is late"),
        ("20", "no user # (HTTP 404)"),
        ("10", "disk # is full"),
    ]
    assert "Redrove 30 dead" in (await rig.dlq(*hint(groups, "Once it is fixed"))).stdout
    second = groups.stdout.splitlines()[2].split()[0]
    discard = await rig.dlq("discard", second, "--reason", "they left", "--by", "ann")
    assert "discarded by ann: they left" in (await rig.dlq("show", second)).stdout
    assert await rig.tally() == {"redriving": 30, "discarded": 20, "open": 10}

    assert json.loads((await rig.dlq(*hint(discard, "Undo"), "--json")).stdout)["done"] == 20
    await rig.site.sql("DELETE FROM streamapp.dlq_entries;")
    await rig.dlq("reindex")
    assert len((await rig.dlq("export")).stdout.splitlines()) == 30
    assert "group 'g00000000'" in (await rig.dlq("redrive", "g00000000", expect=1)).stderr


async def test_a_dry_run_leads_to_no_more_than_it_counted_and_a_job_to_its_outcomes(rig):
    bug = {"error_type": "KeyError", "traceback": "File a.py, line 3\nKeyError: 'amount'"}
    first, *_ = await rig.append(*(letter(n, "'amount'", **bug) for n in range(3)))
    dry = await rig.dlq("redrive", "--all", "--force", "-m", "it's fixed", "--dry-run")
    await rig.append(letter(3))
    real = await rig.dlq(*hint(dry, "Do it, to no others"), "--wait", 0, expect=1)
    assert "0 resolved, 0 failed again, 3 still on their way" in real.stdout

    await rig.append(resolution(first), letter(1, redrive=1, repairs=letter(1).id))
    listed, shown = await asyncio.gather(
        rig.dlq(*hint(real, "See what became of them")), rig.dlq("show", first.id)
    )
    assert "1 resolved, 1 failed again, 1 still on their way" in listed.stdout
    assert len(re.findall(r"""KeyError: 'amount' +\{"id": \d}""", listed.stdout)) == 3
    assert "with --force: it's fixed" in shown.stdout
    assert "File a.py, line 3\n" in shown.stdout


async def test_message_text_reaches_no_terminal_raw(rig):
    body = ESCAPES.encode() + b"\xff\x00"
    (entry,) = await rig.append(
        letter(
            1,
            ESCAPES,
            kind=ESCAPES,
            identity=[ESCAPES],
            headers={ESCAPES: ESCAPES},
            body=body.decode(errors="replace"),
            body_base64=base64.b64encode(body).decode(),
        )
    )
    for command in (["list"], ["list", "-g"], ["show", entry.id], ["list", "--json"], ["export"]):
        result = await rig.dlq(*command)
        assert not set("\x1b\x9b\u202e\x07\0") & set(result.stdout + result.stderr)
        assert "[bold red]" in result.stdout
    line = json.loads(result.stdout)
    assert (line["error"], base64.b64decode(line["body_base64"])) == (ESCAPES, body)


async def test_a_body_is_edited_in_a_file_or_an_editor(rig):
    first, second = await rig.append(letter(1), letter(2))
    original = (await rig.dlq("show", first.id, "--body")).stdout
    (rig.site.directory / "fixed.json").write_text(original.replace("1", '"é"'), "utf-16")
    redrive = ("redrive", first.id, "--body-file", "fixed.json")
    edited = await rig.dlq(*redrive)
    assert "accepted: é" in edited.stdout and "id: 1 -> é" in edited.stdout
    assert "Warning: Its identity changes from 1 to é" in edited.stderr
    assert "already redriven" in (await rig.dlq(*redrive, expect=1)).stdout

    rig.site.environment["VISUAL"] = "true"
    assert "unchanged" in (await rig.dlq("redrive", second.id, "--edit", expect=1)).stderr
    script = "import sys; open(sys.argv[1], 'w').write('{\"id\": 3}\\n')"
    rig.site.environment["VISUAL"] = shlex.join([sys.executable, "-c", script])
    await rig.dlq("redrive", second.id, "--edit")
    assert {it.value.decode() for it in await rig.inputs()} == {'{"id": "é"}', '{"id": 3}'}


async def test_while_kafka_is_down_the_index_is_read_and_actions_fail(rig):
    (entry,) = await rig.append(letter(1))
    await rig.letters.refresh()
    with Proxy(rig.site.settings.kafka.brokers[0]) as proxy:
        proxy.refuse()
        rig.site.configure({"kafka.brokers": proxy.url})
        listed = await rig.dlq("list")
        assert entry.id in listed.stdout
        assert "out of date" in listed.stderr
        assert "Error: kafka is down" in (await rig.dlq("redrive", "--all", expect=1)).stderr
    assert await rig.tally() == {"open": 1}


async def test_without_postgres_the_worker_runs_and_the_commands_say_what_is_needed(rig):
    values = tomllib.loads(rig.site.config.read_text())
    del values["postgres"]
    rig.site.config.write_text(tomli_w.dumps(values))
    await rig.site.worker()
    await rig.send(b"{oops")
    await eventually(lambda: rig.site.dead_letters("jobs"))
    assert "set postgres.url" in (await rig.dlq("list", expect=1)).stderr
    status = await rig.site.cli("status")
    assert re.search(r"jobs +1 .* \?", status.stdout)
    assert "set postgres.url" in status.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("redrive", "--all"),
        ("reopen --status discarded", "--all"),
        ("restore --status discarded", "--all"),
        ("discard --all", "--reason"),
        ("discard --all --reason ' '", "--reason"),
        ("redrive --text ''", "empty"),
        ("redrive --about ' '", "empty"),
        ("discard --as-of jobs:3 -m old", "--all"),
        ("redrive g12345678 abc-0", "not both"),
        ("redrive g12345678 --edit", "exactly one id"),
        (f"redrive abc-0 --edit --body-file {os.devnull}", "not both"),
        ("redrive --all --rate 0", "--rate"),
        ("list --since 1h --until 2h", "earlier"),
        ("list --status gone", "failed_again"),
    ],
)
def test_wrong_use_exits_2_with_advice(arguments, advice):
    result = CliRunner().invoke(main, ["dlq", *shlex.split(arguments)])
    assert result.exit_code == 2
    assert advice in result.stderr
