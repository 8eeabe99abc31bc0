"""Tuning constants and input limits of the hidden-state solvers."""

# The largest coupling or field: far enough below the largest float that no sum overflows.
MAX_STRENGTH = 1e200
# Sites in a Cayley tree, which bounds its memory.
MAX_TREE_SITES = 10**8
# The range of a tree model: k, then θ and the weights a, b and c, and likewise their reciprocals.
MAX_K = 100
MAX_THETA = 1e6
MAX_NOISE_RATIO = 1e12

# Log weights. Fixed points that are closer than this in every coordinate count as one.
MERGE_DISTANCE = 1e-3
# Log weights. The fixed-point search stops bisecting a box of this width.
MIN_BOX_WIDTH = 1e-7
# With more boxes than this, the equations are treated as singular and the search fails.
MAX_BOX_COUNT = 200_000
# Relative to θ. The bisection of a phase threshold stops at this width.
THRESHOLD_PRECISION = 1e-6
