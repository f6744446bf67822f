"""The keys and times that those who ask and those who answer agree on.

Both go through the control topic. A partition's owner begins only if it has no answer yet, and the
one who asked deletes the question and its answers at the end.
"""

QUESTIONS = "question/"
ANSWERS = "answer/"

FRESH = 6.0
"""How long after Kafka has stamped a question a worker may begin on it."""
HEARTBEAT = 2.0
"""The time between the answers of a partition that is still at work."""
PATIENCE = 10.0
"""The silence after which a partition is not waited for. Longer than `FRESH`."""
FORGET = 60.0
"""The silence after which workers delete a question and its answers."""

MOST_ROWS = 200
MAX_CAUSE = 300


def answer_key(question: str, partition: int) -> str:
    return f"{ANSWERS}{question.removeprefix(QUESTIONS)}/{partition}"


def question_key(key: str) -> str | None:
    """Of the question that a key of the control topic belongs to, if any."""
    if key.startswith(ANSWERS):
        return QUESTIONS + key.removeprefix(ANSWERS).rpartition("/")[0]
    return key if key.startswith(QUESTIONS) else None
