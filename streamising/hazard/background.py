"""The multiplicative part of the hazard, which is constant on segments of the risk set."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.hazard.lag_kernel import FIRST, HEIGHT, LAST, find_kernel
from streamising.hazard.lag_pairs import list_dwell_pairs
from streamising.hazard.risk_set import RiskSet
from streamising.hazard.transitions import ACTIVITY_LEVEL_COUNT
from streamising.hazard.tuning import (
    LAG_RESOLUTION,
    MAX_DWELL_STEPS,
    MIN_DWELL_FLIPS,
    MODIFIER_PRIOR,
    STRATUM_PRIOR,
)
from streamising.numerics.jit import inner_kernel
from streamising.numerics.references import to_reference

# Rows of ``Background.levels``. Each modifier adds one.
_DWELL_ROW, _STRATUM_ROW, FIRST_MODIFIER_ROW = range(3)
# Level 0 of the dwell-time hazard is for an unknown dwell time.
MAX_LEVELS = max(2 * MAX_DWELL_STEPS + 2, ACTIVITY_LEVEL_COUNT)


class Segments(NamedTuple):
    """The intervals of the risk set, split wherever a factor changes its level."""

    starts: Floats
    ends: Floats
    cells: Codes
    flip_segments: Ints
    """The segment that each flip ends."""


class Background(NamedTuple):
    """A cell pools the segments that have the same level of every factor."""

    segments: Segments
    levels: Codes
    """For each factor and cell, the level of that factor."""
    exposures: Floats
    rates: Floats
    factors: Floats
    """For each factor and level, its part in ``rates``."""


@inner_kernel
def _find_dwell_edges(risk: RiskSet) -> Floats:
    """Return the dwell times at which the hazard changes, and then infinity."""
    pairs = list_dwell_pairs(risk)
    floor_rates = np.full(len(risk.flip_times), risk.mean_rate / 256)
    steps = find_kernel(pairs, floor_rates, risk.mean_rate)[1]
    edges, count, margin = np.full(MAX_LEVELS, np.inf), 0, LAG_RESOLUTION / risk.mean_rate
    for k in range(min(len(steps), MAX_DWELL_STEPS)):
        first, last, height = int(steps[k, FIRST]), int(steps[k, LAST]), steps[k, HEIGHT]
        # The gap between two steps belongs to the lower one.
        if not (k and steps[k - 1, LAST] == first and steps[k - 1, HEIGHT] > height):
            edges[count], count = pairs.lags[first] - margin, count + 1
        is_joined = k + 1 < len(steps) and steps[k + 1, FIRST] == last
        if not (is_joined and steps[k + 1, HEIGHT] > height):
            edges[count], count = pairs.lags[last - 1] + margin, count + 1
    return edges[: count + 1]


@inner_kernel
def build_background(risk: RiskSet) -> Background:
    edges, count, cell_count = _find_dwell_edges(risk), 0, 0
    bounds = np.empty((2, len(edges) * len(risk.ends)))
    cells, levels = np.empty(bounds.shape[1], np.int32), np.empty((2, bounds.shape[1]), np.int32)
    exposures, latest_cells = np.empty(len(cells)), np.full(MAX_LEVELS + 1, -1)
    flip_segments = np.empty(len(risk.flip_times), np.int64)
    for k in range(len(risk.ends)):
        start = risk.starts[k]
        for edge in range(len(edges)):
            end = min(risk.starts[k] + edges[edge] if risk.has_age[k] else np.inf, risk.ends[k])
            if end > start or end == risk.ends[k]:
                level = (edge + 1) * risk.has_age[k]
                cell = latest_cells[level]
                if cell < 0 or levels[_STRATUM_ROW, cell] != risk.strata[k]:
                    cell = latest_cells[level] = cell_count
                    levels[_DWELL_ROW, cell], levels[_STRATUM_ROW, cell] = level, risk.strata[k]
                    exposures[cell], cell_count = 0.0, cell_count + 1
                bounds[0, count], bounds[1, count], cells[count] = start, end, cell
                exposures[cell] += end - start
                count, start = count + 1, end
            if end == risk.ends[k]:
                break
        if risk.flip_indices[k] >= 0:
            flip_segments[risk.flip_indices[k]] = count - 1
    segments = Segments(bounds[0, :count], bounds[1, :count], cells[:count], flip_segments)
    factors = np.full((2, max(MAX_LEVELS, risk.strata[-1] + 1)), 1.0)
    rates = np.full(cell_count, risk.mean_rate)
    return to_reference(Background(segments, levels, exposures[:cell_count], rates, factors))


@inner_kernel
def add_modifier(background: Background, toggles: Floats, toggle_levels: Ints) -> Background:
    """Return a copy with one more factor, whose level starts at 0 and changes at ``toggles``."""
    old, row_count = background.segments, len(background.levels)
    capacity = len(old.ends) + len(toggles)
    bounds, cells = np.empty((2, capacity)), np.empty(capacity, np.int32)
    levels = np.empty((row_count + 1, capacity), np.int32)
    exposures, rates = np.empty(capacity), np.empty(capacity)
    # The new cells that split one old cell form a linked list.
    heads, links = np.full(len(background.rates), -1), np.empty(capacity, np.int64)
    last_parts = np.empty(len(old.ends), np.int64)
    count = cell_count = toggle = level = 0
    for k in range(len(old.ends)):
        start, old_cell = old.starts[k], np.uint32(old.cells[k])
        while True:
            while toggle < len(toggles) and toggles[toggle] <= start:
                toggle, level = toggle + 1, toggle_levels[toggle]
            end = min(old.ends[k], toggles[toggle] if toggle < len(toggles) else np.inf)
            cell = heads[old_cell]
            while cell >= 0 and levels[row_count, cell] != level:
                cell = links[cell]
            if cell < 0:
                cell, cell_count = cell_count, cell_count + 1
                links[cell], heads[old_cell] = heads[old_cell], cell
                exposures[cell], rates[cell] = 0.0, background.rates[old_cell]
                for row in range(row_count):
                    levels[row, cell] = background.levels[row, old_cell]
                levels[row_count, cell] = level
            bounds[0, count], bounds[1, count], cells[count] = start, end, cell
            exposures[cell] += end - start
            last_parts[k], count, start = count, count + 1, end
            if end >= old.ends[k]:
                break
    flip_segments = np.empty(len(old.flip_segments), np.int64)
    for flip in range(len(flip_segments)):
        flip_segments[flip] = last_parts[old.flip_segments[flip]]
    factors = np.full((row_count + 1, background.factors.shape[1]), 1.0)
    for row in range(row_count):
        for column in range(factors.shape[1]):
            factors[row, column] = background.factors[row, column]
    segments = Segments(bounds[0, :count], bounds[1, :count], cells[:count], flip_segments)
    return to_reference(
        Background(segments, levels, exposures[:cell_count], rates[:cell_count], factors)
    )


@inner_kernel
def copy_background(background: Background) -> Background:
    shared = background.segments, background.levels, background.exposures
    return to_reference(Background(*shared, background.rates.copy(), background.factors.copy()))


@inner_kernel
def remove_modifier(background: Background, row: int) -> None:
    """Take a factor out of the rates, and mark its row as unused with a zero."""
    for k in range(len(background.rates)):
        background.rates[k] /= background.factors[row, np.uint32(background.levels[row, k])]
    background.factors[row, 0] = 0.0


@inner_kernel
def update_background(background: Background, flip_cells: Codes, weights: Floats) -> float:
    """Make one pass of iterative proportional fitting to the flips' ``weights``.

    Return the expected number of flips, less the log prior.
    """
    levels, exposures = background.levels, background.exposures
    rates, factors = background.rates, background.factors
    # Each row's ratios are applied while the next row's sums are taken. Rotating among four
    # sums lets successive additions to one level overlap.
    ratios, sums = np.full(factors.shape[1], 1.0), np.empty((5, factors.shape[1]))
    cost, total_mass, previous_row = 0.0, 0.0, 0
    for row in range(len(factors)):
        if not factors[row, 0]:
            continue
        prior = (MIN_DWELL_FLIPS, STRATUM_PRIOR, MODIFIER_PRIOR)[min(row, FIRST_MODIFIER_ROW)]
        level_count = factors.shape[1] if row == _STRATUM_ROW else MAX_LEVELS
        for level in range(level_count):
            for lane in range(len(sums)):
                sums[lane, level] = 0.0
        for flip in range(len(weights)):
            sums[4, np.uint32(levels[row, np.uint32(flip_cells[flip])])] += weights[flip]
        for k in range(len(rates)):
            rates[k] = rate = rates[k] * ratios[np.uint32(levels[previous_row, k])]
            sums[k & 3, np.uint32(levels[row, k])] += rate * exposures[k]
        total_mass, previous_row = 0.0, row
        for level in range(level_count):
            count, ratio = sums[4, level], 1.0
            mass = sums[0, level] + sums[1, level] + sums[2, level] + sums[3, level]
            if mass > 0 and row == _DWELL_ROW:
                ratio = max(count, min(prior, mass)) / mass
            elif mass > 0:
                ratio = (count + prior) / (mass + prior * factors[row, level])
                factor = factors[row, level] * ratio
                cost += prior * (factor - 1 - np.log(factor))
            factors[row, level] *= ratio
            ratios[level], total_mass = ratio, total_mass + mass * ratio
    for k in range(len(rates)):
        rates[k] *= ratios[np.uint32(levels[previous_row, k])]
    return cost + total_mass
