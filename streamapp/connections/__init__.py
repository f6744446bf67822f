"""One module for each kind of server: open, check, close, and sort its failures."""
