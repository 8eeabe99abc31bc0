"""Validation, filtering and encoding of reports."""
