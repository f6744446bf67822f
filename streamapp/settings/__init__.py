"""Typed settings: what they are (model, pipeline), and where they come from (load, plans)."""
