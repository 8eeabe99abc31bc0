"""Covariate selection, pair tests, and the status of edges and arrows."""
