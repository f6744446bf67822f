"""Surveys, and creates, everything that the configured pipelines need on their servers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from streamapp.bridges.keys import survey_keys
from streamapp.bridges.sources import bridge_for
from streamapp.connections.kafka import Kafka
from streamapp.connections.kafka.layout import TopicLayout
from streamapp.deadletters.database import INDEX_OWNER, IndexDatabase
from streamapp.dependency import Dependency, Finding, ensure
from streamapp.errors import DependencyDown, SetupError
from streamapp.redaction import explain, redact
from streamapp.settings.plans import Plan

_SURVEY_TIMEOUT = 30.0


@dataclass(frozen=True)
class Line:
    pipeline: str
    resource: str
    state: str
    """A finding's state, or ``created`` or ``down``."""
    detail: str = ""
    command: str = ""

    @property
    def failed(self) -> bool:
        return self.state in ("missing", "wrong", "down")


async def inspect(plans: Sequence[Plan], kafka: Kafka, *, create: bool) -> list[Line]:
    """One server's trouble does not hide another's: each ends in a line, not an error."""
    owners = [_pipeline(plan, kafka, create) for plan in plans]
    if plans and plans[0].settings.postgres:
        owners.append(_owner(INDEX_OWNER, [IndexDatabase(plans[0].settings)], create))
    return [line for group in await asyncio.gather(*owners) for line in group]


async def _pipeline(plan: Plan, kafka: Kafka, create: bool) -> list[Line]:
    lines = await _owner(plan.name, [TopicLayout(plan, kafka)], create)
    if not any(line.failed for line in lines):
        lines += [
            Line(plan.name, finding.resource, finding.state, finding.detail)
            for finding in await survey_keys(plan, kafka)
        ]
    bridge = bridge_for(plan)
    others = [*([bridge] if bridge else []), *plan.pipeline.needs]
    return lines + await _owner(plan.name, others, create)


async def _owner(name: str, dependencies: Sequence[Dependency], create: bool) -> list[Line]:
    lines: list[Line] = []
    for dependency in dependencies:
        try:
            lines += await _dependency(name, dependency, create)
        except SetupError as error:
            lines.append(Line(name, dependency.name, "wrong", explain(error)))
        except Exception as error:
            reason = redact(error.reason) if isinstance(error, DependencyDown) else explain(error)
            silent = isinstance(error, TimeoutError)
            lines.append(Line(name, dependency.name, "down", "no answer" if silent else reason))
        finally:
            await dependency.close()
    return lines


async def _dependency(pipeline: str, dependency: Dependency, create: bool) -> list[Line]:
    async with asyncio.timeout(_SURVEY_TIMEOUT):
        findings = await dependency.survey()
    lacked = {finding.resource for finding in findings if finding.state == "missing"}
    if create and lacked:
        findings = await ensure(dependency.name, dependency.survey)

    def line(finding: Finding) -> Line:
        made = finding.resource in lacked and finding.state == "ok"
        state = "created" if made else finding.state
        return Line(pipeline, finding.resource, state, redact(finding.detail), finding.command)

    lines = [line(finding) for finding in findings]
    if not any(line.failed for line in lines):
        async with asyncio.timeout(_SURVEY_TIMEOUT):
            await dependency.check()
    return lines or [Line(pipeline, dependency.name, "ok")]
