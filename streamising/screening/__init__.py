"""Approximate scores of all pairs, which propose the pairs to test.

A link is one direction of a covariate relation: from a source site to a target whose model has it.
"""
