"""The variance of a sum of autocorrelated terms, estimated from time blocks."""

import math

from streamising.common.arrays import Floats


def estimate_sum_variance(blocks: Floats, min_block_count: int = 8) -> tuple[float, int]:
    """Return the variance and its degrees of freedom, from blocks long enough to be independent.

    Blocks are merged in pairs until adjacent ones are uncorrelated, and once more as a margin.
    Longer blocks override that estimate if their variance is significantly larger, as under drift.
    """
    blocks = blocks - blocks.mean()
    variance, degrees_of_freedom, is_independent = 0.0, 1, False
    while len(blocks) > min_block_count:
        is_correlated = blocks[1:] @ blocks[:-1] > 1.5 * (blocks @ blocks) / math.sqrt(len(blocks))
        blocks = blocks[::2] + blocks[1::2]
        count = len(blocks)
        estimate = float(blocks @ blocks) * count / (count - 1)
        if not is_independent or estimate > variance * (1 + 3 * math.sqrt(2 / (count - 1))):
            variance, degrees_of_freedom, is_independent = estimate, count - 1, not is_correlated
    return variance, degrees_of_freedom
