"""What follows an alarm's ticket: clears, escalations, refires, and the alarms that join it.

`following` is the handler. It applies a message to the `state` by the `policy`, the `ledger` saves
that in the `store` together with what the ticket is owed, and then `telling` pays what is owed.
"""
