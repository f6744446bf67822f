import json
import xml.etree.ElementTree as xml

import pytest
from click.testing import CliRunner

from benchmarks.bench import chart, page, report, results
from benchmarks.bench.__main__ import MEASURES, main
from benchmarks.bench.lab import ROOT
from benchmarks.bench.targets import TARGETS, judge


def measure(runs):
    return results.conditions(quick=False) | {"runs": runs}


def rates(ours, direct=None):
    contestants = {
        "streamapp": ours,
        "FastStream, direct": direct or [100] * len(ours),
        "FastStream, through Kafka": [100] * len(ours),
        "bare loop": [150] * len(ours),
    }
    return measure({name: [{"rate": it} for it in runs] for name, runs in contestants.items()})


@pytest.mark.parametrize(
    ("figures", "result", "met"),
    [
        (rates([130]), "1.3x", True),
        (rates([129]), "1.29x", False),
        (rates([129.88]), "1.2988x", False),
        (rates([120, 900, 110]), "1.2x (1.1 to 9)", False),
        # The ratio of the medians would be 1.5.
        (rates([120, 300, 330], direct=[100, 200, 300]), "1.2x (1.1 to 1.5)", False),
    ],
)
def test_the_median_of_each_rounds_ratio_is_judged(figures, result, met):
    *_, shown, verdict = report.sections({"jetstream": figures})["jetstream"].verdicts[0]
    assert (shown.replace("\N{MULTIPLICATION SIGN}", "x"), verdict == "met") == (result, met)


@pytest.mark.parametrize(("percent", "met"), [(3, True), (3.1, False)])
def test_an_upper_limit_is_missed_from_above(percent, met):
    [verdict] = judge({"idle": measure({"streamapp": [{"percent": percent}]})})
    assert verdict.met is met


def test_a_leak_misses_its_target_while_the_peak_is_still_low():
    run = {"megabytes": 200, "tasks_early": 100, "tasks_late": 150}
    run |= {f"{it}_{when}": 90 for it in ("megabytes", "descriptors") for when in ("early", "late")}
    verdicts = judge({"memory": measure({"short backlog": [run], "long backlog": [run]})})
    assert [it.target.what.split()[0] for it in verdicts if not it.met] == ["Tasks"]


@pytest.mark.parametrize(("stolen", "note"), [(0.4, ""), (21.2, "up to 21% stolen")])
def test_a_run_that_the_host_disturbed_is_pointed_out(stolen, note):
    runs = [{"percent": 2, "stolen_percent": it} for it in (0, stolen, 0)]
    table = report.markdown(report.sections({"idle": measure({"streamapp": runs})}))
    [row] = (line for line in table.splitlines() if line.startswith("| idle"))
    assert row.split("|")[-2].strip() == note


def test_every_measure_has_a_target():
    assert {target.measure for target in TARGETS} == set(MEASURES)


@pytest.mark.parametrize(
    ("saved", "options", "status"),
    [
        (rates([150]), ["--check"], 0),
        (rates([129]), ["--check"], 1),
        (rates([129]), [], 0),
        ({"error": "rows: 1 missing"}, [], 1),
    ],
)
def test_exit_status(tmp_path, saved, options, status):
    results.save(file := tmp_path / "results.json", "jetstream", saved)
    arguments = ["--saved", "--json", "--only", "jetstream", "--results", str(file), *options]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == status
    assert json.loads(result.stdout)["targets"][0]["met"] == (saved == rates([150]))


def test_a_measure_that_was_never_run_fails_the_check(tmp_path):
    result = CliRunner().invoke(main, ["--saved", "--check", "--results", str(tmp_path / "none")])
    assert result.exit_code == 1
    assert "`idle`: failed: it has not been run" in result.output


def test_an_unknown_name_lists_the_known_ones():
    result = CliRunner().invoke(main, ["--only", "jetstraem"])
    assert result.exit_code == 2
    assert "choose from jetstream, kafka" in result.output


def test_a_rerun_replaces_only_its_own_results(tmp_path):
    file = tmp_path / "results.json"
    for name, rate in (("jetstream", 1), ("kafka", 2), ("jetstream", 3)):
        results.save(file, name, rates([rate]))
    assert results.load(file) == {"jetstream": rates([3]), "kafka": rates([2])}


def test_the_page_and_the_chart_show_the_results(tmp_path):
    file = tmp_path / "page.md"
    file.write_text("before\n<!-- figures -->\nstale\n<!-- end of figures -->\nafter\n")
    shown = page.update(file, {"jetstream": rates([129])})
    text = file.read_text("utf-8")
    assert (text[:6], text[-6:], "stale" in text) == ("before", "after\n", False)
    assert "**missed**" in next(line for line in text.splitlines() if "1.29" in line)
    labels = [element.text for element in xml.fromstring(chart.draw(shown))]
    assert labels[labels.index("streamapp") + 3] == "129"


def test_the_page_keeps_the_measures_that_were_not_run_again(tmp_path):
    (file := tmp_path / "page.md").write_text("<!-- figures -->\n<!-- end of figures -->\n")
    old = {"jetstream": rates([1490, 1500, 1700]) | {"date": "2020-01-01"}}
    before = page.update(file, old | {"idle": measure({"streamapp": [{"percent": 9}]})})
    new = {
        "idle": measure({"streamapp": [{"percent": 2}]}),
        "freed": measure({"freed": [{"rate": 700}]}),
    }
    after = page.update(file, new)
    assert report.markdown(report.sections(old | new)) in file.read_text("utf-8")
    assert chart.draw(after) == chart.draw(before)


def test_the_published_figures_survive_an_update_without_results(tmp_path):
    """A target that is reworded would lose its row, unless the page is changed with it."""
    published = (ROOT / "docs/reference/performance.md").read_text("utf-8")
    (file := tmp_path / "page.md").write_text(published, "utf-8")
    page.update(file, {})
    assert file.read_text("utf-8") == published


@pytest.mark.parametrize(("troubled", "met"), [(290, True), (291, False)])
def test_a_delay_is_judged_by_what_the_trouble_adds(troubled, met):
    runs = {"calls hang": [{"p99_ms": troubled}], "none hangs": [{"p99_ms": 40}]}
    [verdict] = judge({"hangs": measure(runs)})
    assert verdict.met is met
