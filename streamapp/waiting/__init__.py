"""What waits for a retry, a dead letter or a lane: listing it, trying it now and giving it up.

Only a partition's owner has its parked messages and markers. So `asking` writes a question to the
control topic, and `answering`, in each worker, replies there.
"""

from streamapp.waiting.asking import ask, new_question
from streamapp.waiting.behind import behind
from streamapp.waiting.summary import Effects, Listing, effects_of, listing_of

__all__ = ["Effects", "Listing", "ask", "behind", "effects_of", "listing_of", "new_question"]
