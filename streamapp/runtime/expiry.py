"""Records that Kafka has deleted ahead of the group, and how sure it is that nobody read them."""

import logging
from dataclasses import dataclass

from streamapp import metrics
from streamapp.connections.kafka import TopicPartition
from streamapp.records import Bookmark

log = logging.getLogger(__name__)

_REMEDY = "Going on from the oldest that is left: send the others again from their source"


@dataclass(frozen=True)
class Expiry:
    partition: TopicPartition
    count: int
    committed: bool = True
    """Whether the group had an offset. If not, the count is from the bookmark, or from zero."""
    bookmark: Bookmark | None = None

    def report(self, pipeline: str) -> None:
        what = f"Kafka deleted {self.count} records of {self.partition.topic} [{self.partition[1]}]"
        if self.committed or (self.bookmark and self.bookmark.final):
            log.critical("LOST: %s before they were read. %s", what, _REMEDY)
        elif self.bookmark:
            log.critical(
                "POSSIBLY LOST: %s that were unread at %s. The group's offsets are gone too, so "
                "it is unknown how many were read after that. %s",
                what,
                f"{self.bookmark.at:%Y-%m-%d %H:%M:%S} UTC",
                _REMEDY,
            )
        else:
            log.warning(
                "%s, and the group has no offset there, so it is unknown whether they were read. "
                "Unless this is a first start, compare the effects with the source",
                what,
            )
            return
        metrics.EXPIRED.labels(pipeline).inc(self.count)
