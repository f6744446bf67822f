"""The shipped rules and dashboard, on real Prometheus."""

import math
import re

import yaml

from streamapp.stack.processes import Command
from tests.alarms.support import body
from tests.monitoring.prometheus import DASHBOARD, FOLDER, RULES, program, prometheus
from tests.support.proxy import Proxy
from tests.support.site import ROOT
from tests.support.waiting import eventually, until_equal
from tests.telegrams.support import arrival

SELECTOR = re.compile(r"\b(?:(?:streamapp|caatsm|process)_\w+|up\b)(?:\{[^}]*\})?")
(PIPELINES,) = [it for it in DASHBOARD["templating"]["list"] if it["name"] == "pipeline"]
PANELS = [
    (
        target["expr"]
        .replace("$pipeline", PIPELINES["allValue"])
        .replace("$__rate_interval", "5m"),
        target.get("legendFormat", ""),
    )
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]


def test_promtool_accepts_the_settings_and_every_rule_passes_a_case():
    Command([program("promtool"), "check", "config", FOLDER / "prometheus.yml"]).run()
    Command([program("promtool"), "test", "rules", FOLDER / "rules.test.yml"]).run()
    tests = yaml.safe_load((FOLDER / "rules.test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == RULES.keys()
    assert {case["alertname"] for case in cases if not case.get("exp_alerts")} == RULES.keys()


def test_every_rule_links_to_a_runbook_that_names_it():
    for name, rule in RULES.items():
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        sections = (ROOT / page).read_text().split("\n## ")
        (runbook,) = [it for it in sections if it.partition("\n")[0].lower() == anchor]
        assert name in runbook


async def test_every_query_finds_a_real_workers_series(site, telegrams, alarms, fail_once):
    with Proxy(site.stack.nats_url) as nats:
        site.configure({"nats.url": nats.url})
        worker = site.launch()
        with prometheus(worker.url, site.directory) as query:

            def raised():
                """The rules whose condition holds now, leaving aside their `for`."""
                return {name for name, rule in RULES.items() if query(rule["expr"])}

            await worker.ready()
            await eventually(lambda: query("count(streamapp_dead_letters_open) == 2"))
            await until_equal(raised, set())
            expressions = [rule["expr"] for rule in RULES.values()] + [it for it, _ in PANELS]
            selectors = set(SELECTOR.findall(" ".join([*expressions, PIPELINES["query"]])))
            assert [it for it in selectors if not query(it)] == []

            await fail_once()
            await site.sql("INSERT INTO dashboard_alarm VALUES (7)")
            await telegrams.send(arrival())
            await alarms(body(), b"not JSON")
            await eventually(lambda: query('sum(streamapp_messages_total{outcome="done"}) == 2'))
            await eventually(lambda: query("sum(streamapp_dead_letters_open) == 1"))
            failures = {"StreamappHighFailureRate", "StreamappDeadLettersGrowing"}
            assert raised() == failures

            for expression, legend in PANELS:
                series = query(expression)
                assert any(math.isfinite(value) for _, value in series), expression
                for labels, _ in series:
                    assert set(re.findall(r"{{(\w+)}}", legend)) <= labels.keys(), expression

            # Without its thresholds a rule has data only if its parts agree on their labels.
            silent = {
                name
                for name, rule in RULES.items()
                if not query(re.sub(r"(>|==) [\d.]+", ">= 0", _left_side(rule["expr"])))
            }
            assert silent == {"StreamappNoWorkers", "StreamappDeadLettersUnattended"}

            nats.refuse()
            outage = {"StreamappNotReady", "StreamappDependencyDown", "StreamappBridgeDown"}
            await until_equal(raised, failures | outage)
            await worker.kill()
            await until_equal(raised, failures | {"StreamappWorkerDown", "StreamappNoWorkers"})


def _left_side(expression):
    return expression.partition("\n  unless ")[0]
