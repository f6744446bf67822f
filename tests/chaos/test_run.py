"""A short fault run, through the command. It holds recovery to no time limit."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


def chaos(*arguments):
    command = [sys.executable, "-m", "benchmarks.chaos", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            output, errors = process.communicate()
        finally:
            process.terminate()  # unlike a kill, this lets it take its servers down
    assert "Traceback" not in errors, errors
    return process.returncode, output, errors


@pytest.mark.timeout(600)
def test_the_promise_holds_through_a_short_run(tmp_path):
    options = "--seed", 464, "--minutes", 0.5, "--rate", 200, "--desk", "builtin", "--untimed"
    status, output, errors = chaos(*options, "--json", "--out", tmp_path)
    assert output, errors
    result = json.loads(output)
    assert (status, result["examples"]) == (0, {}), errors
    assert {"worker", "kafka", "postgres"} <= {fault["target"] for fault in result["faults"]}
    for counts in result["counts"].values():
        assert min(counts[it] for it in ("duplicates sent", "retries", "messages dead")) > 0
    [picture] = tmp_path.glob("*.svg")
    assert "0 lost, 0 doubled" in "".join(ElementTree.parse(picture).getroot().itertext())

    spoilt = result | {"anomalies": {"lost": 1}, "examples": {"lost": ["telegrams 7"]}}
    (tmp_path / "spoilt.json").write_text(json.dumps(spoilt))
    status, output, _ = chaos("--sum", "--out", tmp_path)
    assert status == 1
    assert "lost: telegrams 7" in output
    assert f" {2 * result['counts']['telegrams']['input records']:,} " in output


def test_summing_names_what_is_not_a_result(tmp_path):
    status, _, errors = chaos("--sum", "--out", tmp_path)
    assert (status, "holds no results" in errors) == (1, True)
    (tmp_path / "other.json").write_text("[]")
    status, _, errors = chaos("--sum", "--out", tmp_path)
    assert (status, "other.json is not a run's result" in errors) == (1, True)
