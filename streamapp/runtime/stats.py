"""Makes Faust's stats page count messages, although one event is a whole batch."""

from collections.abc import Mapping
from typing import Any

import faust
from faust.types import TP, Message

from streamapp.runtime.assignment import Batch


class MessageMonitor(faust.Monitor):
    """Faust's monitor, counting the records within each batch."""

    def __init__(self, app: Any) -> None:
        super().__init__(loop=app.loop, beacon=app.beacon)
        self._app = app

    def on_message_in(self, tp: TP, offset: int, message: Message) -> None:
        count = _count(message)
        self.messages_received_total += count
        self.messages_received_by_topic[tp.topic] += count
        self.messages_active += count
        self.tp_read_offsets[tp] = offset
        message.time_in = self.time()

    def on_stream_event_in(self, tp: TP, offset: int, stream: Any, event: Any) -> None:
        count = _count(event.message)
        self.events_total += count
        self.events_active += count
        self.events_by_stream[tp.topic] += count

    def on_stream_event_out(self, *arguments: Any, **keywords: Any) -> None:
        """Faust calls this twice for an event that is acknowledged by hand."""

    def on_message_out(self, tp: TP, offset: int, message: Message) -> None:
        count = _count(message)
        self.messages_active -= count
        self.events_active -= count
        self.events_runtime.append(self.time() - (message.time_in or 0))

    def asdict(self) -> Mapping[str, Any]:
        self.messages_sent_by_topic = self._app.kafka.sent
        self.messages_sent = self.messages_sent_by_topic.total()
        if assignment := self._app.consumer.assignment:
            offsets = assignment.offsets
            self.tp_committed_offsets = {TP(*key): at for key, at in offsets.committed.items()}
            self.tp_end_offsets = {TP(*key): at for key, at in offsets.ends.items()}
        return dict(super().asdict())


def _count(message: Message) -> int:
    assert isinstance(message.value, Batch)
    return message.value.length
