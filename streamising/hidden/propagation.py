"""The kernels of belief propagation.

A message is a field, or half a log-odds, so nothing underflows. Leaves are removed one at a time
until only the 2-core is left: the edges on or between loops. A removed edge needs one message in
each direction. Only the core, which is empty for a forest, is iterated.
"""

import math

import numpy as np

from streamising.common.arrays import Floats, Ints, States
from streamising.numerics.jit import kernel


@kernel
def _compute_message(field: float, coupling: float, maximise: bool) -> float:
    """Return atanh(tanh(coupling) tanh(field)), in a form that is stable where tanh rounds to 1.

    Its leading term is the max-product message.
    """
    magnitude = min(abs(field), abs(coupling))
    if not maximise:
        sum_term = math.exp(-2 * (abs(field) + abs(coupling)))
        difference_term = math.exp(-2 * abs(abs(field) - abs(coupling)))
        magnitude += 0.5 * math.log((1 + sum_term) / (1 + difference_term))
    return magnitude if (field > 0) == (coupling > 0) else -magnitude


@kernel
def peel_leaves(site_count: int, pairs: Ints) -> Ints:
    """Return rows of (leaf, parent, edge), with each leaf after all of its children."""
    degrees = np.zeros(site_count, np.int64)
    # Once a site is a leaf, the XOR of its remaining edge indices is its last edge.
    edge_xors = np.zeros(site_count, np.int64)
    for edge in range(len(pairs)):
        for end in range(2):
            degrees[pairs[edge, end]] += 1
            edge_xors[pairs[edge, end]] ^= edge
    steps = np.empty((site_count, 3), np.int64)
    count = 0
    for start in range(site_count - 1, -1, -1):
        leaf = start
        while degrees[leaf] == 1:
            edge = edge_xors[leaf]
            parent = pairs[edge, 0] + pairs[edge, 1] - leaf
            steps[count, 0], steps[count, 1], steps[count, 2] = leaf, parent, edge
            count += 1
            degrees[leaf] = 0
            degrees[parent] -= 1
            edge_xors[parent] ^= edge
            leaf = parent
    return steps[:count]


@kernel
def pass_inward(steps: Ints, couplings: Floats, fields: Floats, maximise: bool) -> None:
    """Add the messages from each site's subtrees to its field."""
    for step in range(len(steps)):
        leaf, parent, edge = steps[step]
        fields[parent] += _compute_message(fields[leaf], couplings[edge], maximise)


@kernel
def pass_outward(steps: Ints, couplings: Floats, fields: Floats) -> None:
    """Add the message from each removed site's parent to its field."""
    for step in range(len(steps) - 1, -1, -1):
        leaf, parent, edge = steps[step]
        cavity_field = fields[parent] - _compute_message(fields[leaf], couplings[edge], False)
        fields[leaf] += _compute_message(cavity_field, couplings[edge], False)


@kernel
def backtrack_leaves(steps: Ints, couplings: Floats, fields: Floats, spins: States) -> None:
    """Set each removed site to its best spin given its parent's, so ties break consistently."""
    for step in range(len(steps) - 1, -1, -1):
        leaf, parent, edge = steps[step]
        spins[leaf] = 1 if fields[leaf] + couplings[edge] * spins[parent] > 0 else -1


@kernel
def sweep_core(
    pairs: Ints, couplings: Floats, totals: Floats, messages: Floats, damping: float, maximise: bool
) -> float:
    """Update each message of the core. ``messages[edge, end]`` is sent to ``pairs[edge, end]``.

    Return the largest change before damping, so that heavy damping cannot imitate convergence.
    """
    residual = 0.0
    for edge in range(len(pairs)):
        for end in range(2):
            cavity_field = totals[pairs[edge, 1 - end]] - messages[edge, 1 - end]
            new_message = _compute_message(cavity_field, couplings[edge], maximise)
            change = new_message - messages[edge, end]
            residual = max(residual, abs(change) / max(1.0, abs(new_message)))
            messages[edge, end] += (1 - damping) * change
            totals[pairs[edge, end]] += (1 - damping) * change
    return residual


@kernel
def _group_ends_by_site(site_count: int, pairs: Ints) -> tuple[Ints, Ints]:
    """Return the edge ends, numbered 2 × edge + end and grouped by site, and the group offsets."""
    sites = pairs.ravel()
    offsets = np.zeros(site_count + 1, np.int64)
    for site in sites:
        offsets[site] += 1
    offsets = np.cumsum(offsets)
    ends = np.empty(len(sites), np.int64)
    for end, site in enumerate(sites):
        offsets[site] -= 1
        ends[offsets[site]] = end
    return ends, offsets


@kernel
def decode_core(pairs: Ints, couplings: Floats, fields: Floats, messages: Floats) -> States:
    """Assign spins breadth first, using the spins of assigned neighbours instead of their messages.

    Then flip single sites while that raises the probability, as the messages may not be converged.
    """
    site_count = len(fields)
    ends, offsets = _group_ends_by_site(site_count, pairs)
    spins = np.zeros(site_count, np.int8)
    queue = np.empty(site_count, np.int64)
    is_queued = np.zeros(site_count, np.bool_)
    tail = root = 0
    for head in range(site_count):
        if head == tail:
            while is_queued[root]:
                root += 1
            queue[tail], is_queued[root] = root, True
            tail += 1
        site = queue[head]
        local_field = fields[site]
        for end in ends[offsets[site] : offsets[site + 1]]:
            edge, neighbour = end // 2, pairs[end // 2, 1 - end % 2]
            spin = spins[neighbour]
            local_field += couplings[edge] * spin if spin else messages[edge, end % 2]
            if not is_queued[neighbour]:
                queue[tail], is_queued[neighbour] = neighbour, True
                tail += 1
        spins[site] = 1 if local_field > 0 else -1
    has_improved = len(pairs) > 0
    while has_improved:
        has_improved = False
        for site in range(site_count):
            local_field, scale = fields[site], abs(fields[site])
            for end in ends[offsets[site] : offsets[site + 1]]:
                local_field += couplings[end // 2] * spins[pairs[end // 2, 1 - end % 2]]
                scale += abs(couplings[end // 2])
            if local_field * spins[site] < -1e-12 * scale:  # gains within rounding could cycle
                spins[site] = -spins[site]
                has_improved = True
    return spins
