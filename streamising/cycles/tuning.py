"""Tuning constants of the cycle statistics."""

# Factor by which the default span must change before the retained flips are counted again.
MAX_SPAN_DRIFT = 1.5
# The z at which the statistic agrees with an edge, and the z of its shortfall to disagree.
AGREEMENT_Z, DISAGREEMENT_Z = 3.0, 4.0
# With fewer flips in a cell, the log of its rate is too far from normal.
MIN_CELL_FLIPS = 5
