"""The programs that the worker is compared with. Each runs in a site's directory."""
