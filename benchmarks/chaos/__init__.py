"""The fault run: real workers and servers, seeded faults, and a check of what became of it all."""
