"""The changelog-backed table that makes a message's identity idempotent."""
