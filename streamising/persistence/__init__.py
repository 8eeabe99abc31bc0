"""Checkpoint files: the archive, its schemas and their migrations."""
