"""Calls the restore and republish steps, so that only the offenders pay for a failure."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from streamapp.connections.kafka import Kafka
from streamapp.delivery.item import Item
from streamapp.delivery.limits import CallLimiter
from streamapp.dependency import describe, ensure
from streamapp.errors import DependencyDown, PermanentError, SetupError, StreamappError
from streamapp.pipeline import Restorer
from streamapp.records import MAX_ERROR
from streamapp.redaction import explain
from streamapp.replay.report import MAX_NAMED, Offender, ReplayReport
from streamapp.review import reviewed
from streamapp.settings.plans import Plan

GIVE_UP = 100
"""Failures in a row from which the step is suspected, rather than the messages."""
_SURVEY_TIMEOUT = 30.0


class RestoreRun:
    """Gives done messages to the restore step, and counts the results in a report."""

    def __init__(
        self, plan: Plan, report: ReplayReport, rate: float | None, republish: bool
    ) -> None:
        if not (plan.steps.restore or plan.pipeline.replayable):
            raise SetupError(
                f"pipeline {plan.name} has no restore step, so a replay could put nothing back: "
                f"the handler is never called for a message that is done. Add a function "
                f"decorated with @{plan.name}.restore, or use a transaction with replayable=True"
            )
        if republish and (plan.pipeline.replayable or not plan.steps.republish):
            raise SetupError(f"pipeline {plan.name} has no republish step: leave out --republish")
        rate = rate or plan.options.rate_limit
        limited = replace(plan, options=plan.options.model_copy(update={"rate_limit": rate}))
        self._plan = plan
        self._report = report
        self._republish = plan.steps.republish if republish else None
        self._limiter = CallLimiter(limited)
        self._size = max(int(min(plan.options.batch_size, rate or plan.options.batch_size)), 1)
        self._streak = 0

    async def prepare(self, kafka: Kafka) -> None:
        """Create a schema that is gone, as a worker would. A dry run only says so.

        A server that is down is no error yet: a restore may well not need it.
        """
        for need in self._plan.pipeline.needs:
            try:
                async with asyncio.timeout(_SURVEY_TIMEOUT):
                    findings = await need.survey()
                lacking = [finding for finding in findings if finding.state in ("missing", "wrong")]
                if lacking and not self._report.dry_run:
                    await ensure(need.name, need.survey)
            except SetupError:
                raise
            except Exception as error:
                self._report.warnings.append(str(_as_outage(need.name, error)))
            else:
                self._report.warnings += [
                    describe(finding)
                    if self._report.dry_run
                    else f"{finding.resource} was missing, and has been created"
                    for finding in lacking
                ]

    def wants(self, item: Item) -> bool:
        return item.restoring

    async def put_back(self, items: Sequence[Item]) -> None:
        report, restore = self._report, self._plan.steps.restore
        assert restore
        for start in range(0, len(items), self._size):
            batch = items[start : start + self._size]
            kept, restored = await self._isolate("restore", restore, batch, paced=True)
            present = len(kept) - restored
            if self._republish and kept:
                sent, count = await self._isolate("republish", self._republish, kept)
                report.republished += count
                restored, present = min(restored, len(sent)), max(len(sent) - restored, 0)
            report.read += len(batch)
            report.restored += restored
            report.already_present += present
            report.failed += len(batch) - restored - present

    async def _isolate(
        self, name: str, step: Restorer, items: Sequence[Item], *, paced: bool = False
    ) -> tuple[list[Item], int]:
        """Call, and halve what fails. Return the items that passed, and the step's count."""
        await asyncio.sleep(self._limiter.rate.reserve(len(items)) if paced else 0)
        messages = [item.message for item in items]
        # Judged as one message, so that a locked table stops the replay at the first timeout.
        answer = await reviewed(self._limiter.call(step, messages), messages[:1])
        if not isinstance(answer, Exception):
            self._streak = 0
            return list(items), min(max(answer, 0), len(items)) if isinstance(answer, int) else 0
        await self._rule_out_outage(answer)
        if len(items) == 1:
            self._blame(name, items[0], answer)
            return [], 0
        half = len(items) // 2
        first, early = await self._isolate(name, step, items[:half])
        second, late = await self._isolate(name, step, items[half:])
        return first + second, early + late

    async def _rule_out_outage(self, error: Exception) -> None:
        if isinstance(error, DependencyDown | SetupError):
            raise error
        if not isinstance(error, PermanentError):
            for need in self._plan.pipeline.needs:
                try:
                    async with asyncio.timeout(self._plan.settings.monitoring.health_timeout):
                        await need.check()
                except Exception as failure:
                    raise _as_outage(need.name, failure) from None

    def _blame(self, step: str, item: Item, error: Exception) -> None:
        cause = explain(error)[:MAX_ERROR].replace("the handler", f"the {step} step")
        if not isinstance(error, StreamappError):
            cause = f"{type(error).__name__}: {cause}"
        if len(self._report.offenders) < MAX_NAMED:
            label = item.label(self._plan.pipeline)
            self._report.offenders.append(Offender(label, item.envelope.origin, step, cause))
        self._streak += 1
        if self._streak >= GIVE_UP:
            raise StreamappError(f"the {step} step failed for {GIVE_UP} messages in a row: {cause}")


def _as_outage(name: str, error: Exception) -> DependencyDown:
    if isinstance(error, DependencyDown):
        return error
    return DependencyDown(name, "no answer" if isinstance(error, TimeoutError) else explain(error))
