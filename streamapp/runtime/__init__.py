"""The only code that touches Faust's private parts. The pinned versions keep them where they are."""
