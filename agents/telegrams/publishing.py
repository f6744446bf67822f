"""The JSON and the headers that go-caatsm's consumers expect."""

import re
from collections.abc import Sequence
from datetime import datetime

import msgspec

from agents.telegrams.rows import Row

_encode = msgspec.json.Encoder().encode
_PLAIN_ID = re.compile(r"[!-{]{1,64}\|[!-{]{1,64}\|[A-Z]*")
_TRACE_VALUE = re.compile(r"[ -~]{1,1024}")
_TRACE_HEADERS = ("traceparent", "tracestate")


class _Document(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    uuid: str
    message_id: str
    date_time: str
    priority_indicator: str
    primary_address: str
    body: str
    received_at: datetime
    parsed_at: datetime
    dispatched_at: str
    need_dispatch: bool
    parsed: bool
    status: str
    secondary_addresses: str = ""
    originator: str = ""
    originator_date_time: str = ""
    category: str = ""
    content: str = ""
    body_data: object = None
    comments: str = ""
    warnings: Sequence[str] | None = None


def document(row: Row) -> bytes:
    telegram, transport_id = row.telegram, row.message.transport_id
    # The first go by position: for more than 15 keywords, Python builds a dict each time.
    return _encode(
        _Document(
            row.uuid,
            telegram.message_id,
            telegram.date_time,
            telegram.priority_indicator,
            telegram.primary_address,
            telegram.body,
            row.received_at,
            row.received_at,
            "0001-01-01T00:00:00Z",
            need_dispatch=False,
            parsed=True,
            status="parsed",
            secondary_addresses=telegram.secondary_addresses,
            originator=telegram.originator,
            originator_date_time=telegram.originator_date_time,
            category=telegram.category,
            content=telegram.content,
            body_data=telegram.body_data,
            comments=f"nats_msg_id={transport_id}" if transport_id else "",
            warnings=telegram.warnings or None,
        )
    )


def headers(row: Row) -> dict[str, str]:
    """Only a pair's first row gets go-caatsm's id: JetStream would drop a second as a repeat."""
    telegram = row.telegram
    plain = f"{telegram.message_id}|{telegram.date_time}|{telegram.category}"
    found = {"Nats-Msg-Id": plain if row.first_of_pair and _PLAIN_ID.fullmatch(plain) else row.uuid}
    for name, value in row.message.headers.items():
        if name.lower() in _TRACE_HEADERS and _TRACE_VALUE.fullmatch(value):
            found[name.lower()] = value
    return found
