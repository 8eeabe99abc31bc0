"""The limit above which a silence or a burst is too large for the site's earlier ones."""

import math

import numpy as np

from streamising.common.arrays import Floats
from streamising.monitoring.tuning import TAIL_COUNT


def compute_tail_limit(sizes: Floats, threshold: float) -> float:
    """Return the size that ``len(sizes)`` more cases exceed with probability exp(−threshold).

    An exact model gives exponential sizes. One whose error varies between cases gives a tail that
    is exponential in the square root. Its scale is integrated out, which gives a Lomax tail.
    """
    roots = np.sqrt(np.sort(sizes)[-TAIL_COUNT - 1 :])
    factor = math.expm1((threshold + math.log(TAIL_COUNT)) / TAIL_COUNT)
    excess = (roots[1:] - roots[0]).sum() * factor
    # Regular cases have no tail to measure, so chance alone must not explain the size either.
    return max(float(roots[0] + excess) ** 2, threshold + math.log(len(sizes)))
