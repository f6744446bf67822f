"""The word by which an alarm's ticket or comment is found again. Its form must never change."""

import re
from hashlib import blake2b

_LOOKALIKE = re.compile(r"(?i)(?<=alarm)-(?=[a-z0-9]{0,24}-[0-9a-f]{12})")


def marker_for(installation: str, alarm_id: str, *event: object) -> str:
    """Such as ``alarm-67890-5f0c1d2e3a4b``: safe in any query or label, and in no other marker.

    Without an ``event`` it is that of the alarm's first ticket.
    """
    name = "\0".join([installation, alarm_id, *map(str, event)])
    digest = blake2b(name.encode(errors="replace"), digest_size=6).hexdigest()
    return f"alarm-{re.sub(r'[^a-z0-9]', '', alarm_id.lower())[:24]}-{digest}"


def without_markers(text: str) -> str:
    """A description that quotes another alarm's marker must not answer that alarm's search."""
    return _LOOKALIKE.sub(" ", text)
