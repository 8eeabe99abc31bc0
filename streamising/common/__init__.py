"""Types, settings and text formatting that every package shares."""
