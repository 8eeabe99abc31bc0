"""Linear algebra on a design matrix whose rows are configurations, read as x = (1, ±1, ±1, ...).

The intercept replaces bit 0, which is the target's state.
"""

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.simd import add_signs, find_lowest_bit, pad_width
from streamising.regression.tuning import MAX_HASH_BITS


@inner_kernel
def find_distinct(configs: Ints, width: int) -> tuple[Ints, Codes]:
    """Return the configurations that occur, and the index of each of ``configs`` among them.

    If 2^width is far above ``len(configs)``, a hash collision can list a configuration twice. Sums
    are unaffected, and the hash table stays in the CPU cache.
    """
    slot_bits = 4
    while 1 << slot_bits < 4 * len(configs):
        slot_bits += 1
    is_exact = width <= slot_bits
    slot_bits = width if is_exact else min(slot_bits, MAX_HASH_BITS)
    slots, distinct = np.zeros(1 << slot_bits, np.int32), np.empty(len(configs) + 1, np.int64)
    indices, distinct_count, distinct[0] = np.empty(len(configs), np.int32), 0, -1
    for k in range(len(configs)):
        config = configs[k]
        hashed = np.uint64(config) * np.uint64(0x2545F4914F6CDD1D) >> np.uint64(64 - slot_bits)
        slot = np.uint64(config) if is_exact else hashed
        if distinct[np.uint32(slots[slot])] != config:
            distinct_count += 1
            slots[slot], distinct[distinct_count] = distinct_count, config
        indices[k] = slots[slot] - 1
    return distinct[1 : distinct_count + 1], indices


@kernel
def compute_linear_predictor(configs: Ints, weights: Floats) -> Floats:
    """Return w_0 + Σ w_j x_j for each row, using one lookup table per eight bits."""
    predictors, lookup = np.zeros(len(configs)), np.empty(256)
    for first_bit in range(0, len(weights), 8):
        lookup[0], size = 0.0, 1
        for bit in range(first_bit, min(first_bit + 8, len(weights))):
            for low_bits in range(size):
                lookup[size + low_bits] = lookup[low_bits] + weights[bit]
                lookup[low_bits] -= weights[bit] if bit else -weights[0]
            size *= 2
        for row in range(len(configs)):
            predictors[row] += lookup[np.uint8(configs[row] >> first_bit & size - 1)]
    return predictors


@kernel
def compute_moments(configs: Ints, terms: Floats, width: int) -> tuple[Floats, Floats]:
    """Return Σ x t for each of the four columns t of ``terms``, and Σ x xᵀ t for the last column.

    Summation by parts updates x_j only where it changes, so a row costs O(width).
    """
    sums, half_products = np.zeros((width, 4)), np.zeros((width, pad_width(width)))
    total_0 = total_1 = total_2 = total_3 = 0.0
    previous = 1
    for row in range(len(configs) + 1):
        changed_bits = (configs[row] | 1) ^ previous if row < len(configs) else previous ^ 1
        while changed_bits:
            bit = find_lowest_bit(changed_bits)
            changed_bits &= changed_bits - 1
            step = 4.0 * (previous >> bit & 1) - 2
            sums[bit, 0] += step * total_0
            sums[bit, 1] += step * total_1
            sums[bit, 2] += step * total_2
            sums[bit, 3] += step * total_3
            add_signs(half_products, bit, previous, step * total_3)
            previous ^= 1 << bit
        if row < len(configs):
            total_0, total_1 = total_0 + terms[row, 0], total_1 + terms[row, 1]
            total_2, total_3 = total_2 + terms[row, 2], total_3 + terms[row, 3]
    # Add the boundary terms. The last iteration left every covariate off.
    products = np.empty((width, width))
    for bit in range(width):
        sign = -1.0 if bit else 1.0
        sums[bit, 0] += sign * total_0
        sums[bit, 1] += sign * total_1
        sums[bit, 2] += sign * total_2
        sums[bit, 3] += sign * total_3
        for j in range(bit):
            product = half_products[bit, j] + half_products[j, bit] + (total_3 if j else -total_3)
            products[bit, j] = products[j, bit] = product
        products[bit, bit] = total_3
    return sums, products


@inner_kernel
def invert_with_ridge(information: Floats, ridge: Floats) -> Floats:
    """Invert diag(ridge) plus the trailing square block of ``information`` of the same size.

    It uses the sweep operator, so that ``ridge`` can bound each pivot from below.
    """
    size, offset = len(ridge), len(information) - len(ridge)
    inverse = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            inverse[row, column] = information[offset + row, offset + column]
        inverse[row, row] += ridge[row]
    for pivot in range(size):
        scale = 1 / max(inverse[pivot, pivot], ridge[pivot])
        inverse[pivot, pivot] = 1.0
        for column in range(size):
            inverse[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor = inverse[row, pivot]
                inverse[row, pivot] = 0.0
                for column in range(size):
                    inverse[row, column] -= factor * inverse[pivot, column]
    return inverse


@inner_kernel
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total
