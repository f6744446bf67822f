"""What reading gives: a telegram, or the reason why there is none."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from streamapp import PermanentError

# Annex 10 allows 2,100 characters, but AMHS gateways and SITA pass much longer texts.
MAX_TELEGRAM_BYTES = 64 * 1024
MAX_MESSAGE_BYTES = 1024 * 1024
MAX_TELEGRAMS_IN_MESSAGE = 20_000

Status = Literal["header_error", "body_error", "aftn_error"]


class Telegram(msgspec.Struct, kw_only=True, gc=False):
    """Named like the columns of ``aviation.telegrams``. A missing part is an empty string."""

    message_id: str = ""
    date_time: str = ""
    priority_indicator: str = ""
    primary_address: str = ""
    secondary_addresses: str = ""
    originator: str = ""
    originator_date_time: str = ""
    category: str = ""
    content: str = ""
    body: str = ""
    body_data: dict[str, Any] | msgspec.Raw | None = None
    """`parse` gives a dict, which the pipeline turns into JSON."""
    warnings: Sequence[str] = ()


class Unreadable(PermanentError):
    """Unusable text, with what its row in ``aviation.telegrams_raw`` needs.

    ``status`` is None for an empty payload, which gets no row. ``error_type`` is set by
    strict validation alone.
    """

    def __init__(
        self,
        reason: str,
        *,
        status: Status | None = "body_error",
        content: str = "",
        message_id: str = "",
        category: str = "",
        error_type: str = "",
    ) -> None:
        super().__init__(reason, kind="poison")
        self.status = status
        self.content = content
        self.message_id = message_id
        self.category = category
        self.error_type = error_type


def quote(text: str) -> str:
    """A short, single-line excerpt for an error or a warning."""
    if not text:
        return "nothing"
    return repr(text if len(text) <= 40 else text[:40] + "...")
