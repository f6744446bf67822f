"""The source that takes messages as HTTP requests."""

from streamapp.bridges.http.bridge import HttpBridge

__all__ = ["HttpBridge"]
