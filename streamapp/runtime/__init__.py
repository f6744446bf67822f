"""The only code that touches Faust's private parts. Pinned versions keep them in place."""
