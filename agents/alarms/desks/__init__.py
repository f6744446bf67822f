"""Ticket systems, behind one protocol."""
