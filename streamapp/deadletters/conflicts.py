"""Sets a conflict beside the message that is stored in its place."""

import asyncio
import re
from difflib import SequenceMatcher

from streamapp.deadletters.model import Comparison, Piece
from streamapp.deadletters.preview import read
from streamapp.errors import containing_panics
from streamapp.records import DeadLetter, as_bytes
from streamapp.redaction import explain
from streamapp.settings.plans import Plan

COMPARED = 20_000
"""How many bytes of each are compared."""
_TIMEOUT = 3.0
_MOST_WORDS = 500
"""Matching takes quadratic time, so a longer stretch between differences is marked whole."""
_WORD = re.compile(r"\w+|\S")


async def compare(plan: Plan, letter: DeadLetter, body: bytes) -> Comparison | None:
    """None if the pipeline has no ``stored`` step."""
    if not (step := plan.steps.stored):
        return None
    item = read(plan.pipeline, letter, body)[0]
    if item.error or item.status:
        return Comparison(problem="the pipeline no longer accepts this body")
    try:
        async with asyncio.timeout(_TIMEOUT):
            with containing_panics():
                found = await step(item.message)
        if found is None:
            return Comparison()
        stored = as_bytes(found)
    except TimeoutError:
        return Comparison(problem=f"no answer within {_TIMEOUT:g} s")
    except Exception as error:
        return Comparison(problem=explain(error))
    return Comparison(*marked(stored, body), cut=max(len(stored), len(body)) > COMPARED)


def marked(one: bytes, other: bytes) -> tuple[list[Piece], list[Piece]]:
    """Word by word, so that line ends and padding make no difference."""
    texts = [body[:COMPARED].decode(errors="surrogateescape") for body in (one, other)]
    matches = [list(_WORD.finditer(text)) for text in texts]
    differing = _differing(*([word[0] for word in words] for words in matches))
    first, second = map(_pieces, texts, matches, differing)
    return first, second


def _differing(one: list[str], other: list[str]) -> tuple[list[range], list[range]]:
    start, shorter = 0, min(len(one), len(other))
    while start < shorter and one[start] == other[start]:
        start += 1
    tail = 0
    while tail < shorter - start and one[-1 - tail] == other[-1 - tail]:
        tail += 1
    one, other = one[start : len(one) - tail], other[start : len(other) - tail]
    spans = [(0, len(one), 0, len(other))]
    if max(len(one), len(other)) <= _MOST_WORDS:
        steps = SequenceMatcher(None, one, other).get_opcodes()
        spans = [step[1:] for step in steps if step[0] != "equal"]
    return (
        [range(start + first, start + end) for first, end, _, _ in spans],
        [range(start + first, start + end) for _, _, first, end in spans],
    )


def _pieces(text: str, words: list[re.Match[str]], differing: list[range]) -> list[Piece]:
    cuts = [0]
    for run in filter(None, differing):
        cuts += words[run[0]].start(), words[run[-1]].end()
    return [
        Piece(text[start:end].encode(errors="surrogateescape"), differs=number % 2 == 1)
        for number, (start, end) in enumerate(zip(cuts, [*cuts[1:], len(text)], strict=True))
    ]
