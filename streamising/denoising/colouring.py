"""Groups of sites that do not interact: sites more than two links apart share no neighbourhood."""

import numpy as np

from streamising.common.arrays import Ints
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.numerics.jit import kernel


@kernel
def assign_colours(network: NoisyNetwork, colour_count: int) -> Ints:
    """Give each site the first colour that the fewest sites within two links have.

    With one colour for each site available, no two such sites get the same colour.
    """
    offsets, neighbours = network.offsets, network.neighbours
    colours = np.empty(len(offsets) - 1, np.int64)
    used_count = 0
    for site in range(len(colours)):
        counts = np.zeros(min(used_count + 1, colour_count), np.int64)
        for neighbour in neighbours[offsets[site] : offsets[site + 1]]:
            if neighbour < site:
                counts[colours[neighbour]] += 2  # adjacent sites interact more strongly
            for other in neighbours[offsets[neighbour] : offsets[neighbour + 1]]:
                if other < site:
                    counts[colours[other]] += 1
        best = 0
        for colour in range(len(counts)):
            best = colour if counts[colour] < counts[best] else best
        colours[site], used_count = best, max(used_count, best + 1)
    return colours
