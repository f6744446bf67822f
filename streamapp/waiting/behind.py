"""How many messages wait behind one dead letter, under strict ordering."""

import asyncio
import base64

from streamapp.connections.kafka import Kafka
from streamapp.errors import StreamappError
from streamapp.records import Answer, DeadLetter
from streamapp.waiting.asking import ask, new_question

_TIMEOUT = 5.0


async def behind(kafka: Kafka, letter: DeadLetter) -> str:
    """A sentence, which says so if the owner of the letter's partition does not answer."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            line = await _ask(kafka, letter, base64.b64decode(letter.key_base64 or ""))
            ids = [row.id for row in line.waiting]
            if letter.id not in ids:
                return "No message waits behind it."
            count, exact = len(ids) - ids.index(letter.id) - 1, not line.truncated
            if not exact:  # only the list of the deepest keys has their depths
                for row in (await _ask(kafka, letter, None)).waiting:
                    if row.id == letter.id:
                        count, exact = row.depth - 1, True
    except (StreamappError, TimeoutError) as error:
        reason = str(error) or "no worker answered in time"
        return f"Later messages of its key wait behind it. How many is unknown: {reason}."
    if not count:
        return "No message waits behind it yet, but later ones of its key will."
    many = "1 message waits" if count == 1 else f"{count:,} messages wait"
    return f"{'' if exact else 'At least '}{many} behind it, until it is resolved or discarded."


async def _ask(kafka: Kafka, letter: DeadLetter, key: bytes | None) -> Answer:
    (replies,) = await ask(kafka, [new_question("list", letter.pipeline, by="streamapp", key=key)])
    answer = replies.answers.get(letter.partition)
    if not (answer and answer.final) or answer.problem:
        raise StreamappError((answer and answer.problem) or "no worker answered")
    return answer
