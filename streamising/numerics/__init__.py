"""Compilation options, vector intrinsics and threads."""
