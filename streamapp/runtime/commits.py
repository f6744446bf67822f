"""Tells one failed commit, which is harmless, from commits that keep failing."""

import logging
import math
import time

from streamapp import metrics
from streamapp.redaction import explain

log = logging.getLogger(__name__)

_STREAK = 3
_MINUTE = 60.0


class CommitHealth:
    """It outlives assignments, since partitions that keep changing hands are one cause."""

    def __init__(self) -> None:
        self._failures = 0
        self._reason = ""
        self._failed = self._logged = -math.inf

    @property
    def problem(self) -> str | None:
        """It lapses where nothing is left to commit, as when the partitions have gone."""
        if self._failures >= _STREAK and time.monotonic() - self._failed < _MINUTE:
            return f"offsets cannot be committed: {self._reason}"
        return None

    def succeeded(self) -> None:
        if self.problem:
            log.info("Offsets are being committed again")
        self._failures, self._logged = 0, -math.inf

    def failed(self, error: Exception) -> None:
        metrics.COMMIT_FAILURES.inc()
        self._failures, self._failed = self._failures + 1, time.monotonic()
        self._reason = "no answer" if isinstance(error, TimeoutError) else explain(error)
        if self.problem and self._failed - self._logged > _MINUTE:
            self._logged = self._failed
            log.error(
                "%d commits in a row have failed (%s), so work will be read again. Look for "
                "code that blocks the event loop, and at the brokers' __consumer_offsets topic",
                self._failures,
                self._reason,
            )
        else:
            log.debug("Offsets were not committed: %r", error)
