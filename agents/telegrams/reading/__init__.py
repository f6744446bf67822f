"""Turns bytes into aviation telegrams. It needs no server, and keeps no state.

splitting   finds where each telegram of a message or a log begins and ends
parsing     reads one telegram: its envelope, then its text as ats, weather or notams
leads       lines before a telegram that belong to it, but not to its hash
keys        the order key and the content hash
validation  the optional strict check of an envelope
"""

from agents.telegrams.reading.keys import content_fingerprint, fingerprint, order_key
from agents.telegrams.reading.leads import GAP, without_lead
from agents.telegrams.reading.parsing import CAATSM_CATEGORIES, CATEGORIES, parse, read
from agents.telegrams.reading.splitting import split, split_log
from agents.telegrams.reading.telegram import Telegram, Unreadable
from agents.telegrams.reading.validation import validate

__all__ = [
    "CAATSM_CATEGORIES",
    "CATEGORIES",
    "GAP",
    "Telegram",
    "Unreadable",
    "content_fingerprint",
    "fingerprint",
    "order_key",
    "parse",
    "read",
    "split",
    "split_log",
    "validate",
    "without_lead",
]
