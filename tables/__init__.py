"""The changelog-backed table that makes a message's identity idempotent."""

PART_OF_STREAMAPP = True
"""PyTables installs a package of the same name. A worker imports this to tell them apart."""
