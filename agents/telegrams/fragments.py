"""Finds a telegram that an earlier release stored without its Cyrillic envelope.

That release refused the envelope, and stored the text as if it had come bare. The row therefore
lacks the telegram's identity. What ties the two together is the envelope's row in
``aviation.telegrams_raw``, which has the same ``received_at``.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from agents.telegrams import metrics
from agents.telegrams.identity import identify
from agents.telegrams.reading import cyrillic
from agents.telegrams.rows import Row
from streamapp import Postgres

# A refused envelope may have run on from the telegram before it, so the last start signal counts.
_ENVELOPES = rf"""
SELECT received_at, channel_number, substring(content FROM '.*({cyrillic.START}.*)')
FROM aviation.telegrams_raw,
     substring(content FROM '.*{cyrillic.START}\s*(\S+)') AS channel_number
WHERE received_at BETWEEN $2::timestamptz AND $3::timestamptz
  AND status = 'header_error' AND channel_number = ANY($1::text[])
"""
_TEXTS = """
SELECT received_at, uuid::text, content FROM aviation.telegrams
WHERE received_at = ANY($1::timestamptz[]) AND primary_address = '' AND originator = ''
"""


async def adopt(database: Postgres, rows: Sequence[Row], window: tuple[datetime, datetime]) -> None:
    """Give each row whose text is stored in that way the stored row's uuid and time."""
    by_number = defaultdict(list)
    for row in rows:
        heading = _words(row.telegram.content.partition(cyrillic.START)[2])
        by_number[heading.partition(" ")[0]].append(row)
    with metrics.query("message_exists"):
        envelopes = await database.fetch(_ENVELOPES, list(by_number), *window)
        if not envelopes:
            return
        texts = defaultdict(list)
        for received_at, *text in await database.fetch(_TEXTS, [found[0] for found in envelopes]):
            texts[received_at].append(text)

    for received_at, number, envelope in envelopes:
        for row in by_number[number]:
            if identify(row.telegram, received_at) != identify(row.telegram, row.received_at):
                continue  # the same heading, on another day or in another month
            whole = _words(row.telegram.content)
            for uuid, text in texts[received_at]:
                # The stored text may stop at the first of several reports, or run past the ending.
                stored = _words(f"{envelope} {text}")
                if whole.startswith(stored) or stored.startswith(whole):
                    row.uuid, row.received_at = uuid, received_at
                    row.inherited, row.first_of_pair = True, False


def _words(text: str) -> str:
    return " ".join(text.replace("\ufeff", "").split())
