"""Deterministic simulation of delivery: the real code, a virtual clock and one seed."""
