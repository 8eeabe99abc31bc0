"""The integer codes of a site's states."""

OFF, ON, UNKNOWN = 0, 1, 2
