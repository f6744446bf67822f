"""Builds a worker's parts from the settings. Nothing here connects to a server."""

import logging

from agents.consume import add_agents
from streamapp.deadletters.indexer import Indexer
from streamapp.delivery.crashes import CrashJournal
from streamapp.lifecycle import Lifecycle
from streamapp.runtime import gauges
from streamapp.runtime.application import Application
from streamapp.runtime.control import ControlFollower
from streamapp.runtime.leader_task import LeaderTask
from streamapp.runtime.pipeline_runner import PipelineRunner
from streamapp.runtime.reports import Reporter
from streamapp.settings.model import Settings
from streamapp.settings.plans import Plan, load_plans
from streamapp.waiting.answering import Answerer
from streamapp.web import console, probes

log = logging.getLogger("streamapp")


def build(settings: Settings) -> Application:
    app, journal, plans = Application(settings), CrashJournal(), load_plans(settings)
    app.parking = [plan.name for plan in plans if plan.parks]
    control = ControlFollower(app.kafka)
    runners = [_add_pipeline(app, plan, journal, control) for plan in plans]
    reporter = Reporter(app, runners, control)
    pages = console.mount(app, plans, reporter)
    probes.Probes(app, runners).mount()
    flush_spans = None
    if settings.telemetry.enabled:
        from streamapp.otel import Tracing  # it needs an extra

        tracing = Tracing(settings.telemetry)
        for plan in plans:
            tracing.instrument(plan.steps)
        flush_spans = tracing.close
    answerer = Answerer(app.kafka, runners, control)
    app.lifecycle = Lifecycle(
        app, runners, journal, control, reporter, answerer, pages, flush_spans
    )
    return app


def _add_pipeline(
    app: Application, plan: Plan, journal: CrashJournal, control: ControlFollower
) -> PipelineRunner:
    runner = PipelineRunner(app, plan, journal, control)
    add_agents(app, runner)
    gauges.export(runner, app.batches)
    if plan.settings.postgres:
        # No grace: the index is transactional, so the next leader goes on from where it stands.
        runner.leader_tasks.append(LeaderTask(Indexer(plan, app.kafka).run, grace=0))
    if not plan.pipeline.needs:
        log.warning(
            "Pipeline %s has no dependency to check, so an outage will spend its attempts "
            "and leave dead letters. List what it calls in needs=[...]",
            plan.name,
        )
    return runner
