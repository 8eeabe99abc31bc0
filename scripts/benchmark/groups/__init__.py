"""One module per group. This module imports nothing, so a case loads only what it uses."""
