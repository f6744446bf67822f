"""One module for each server, all in the shape of ``base.Server``."""
