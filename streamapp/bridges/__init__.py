"""Bridges copy messages from a source broker into a pipeline's input topic."""
