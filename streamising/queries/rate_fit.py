"""Fits the rates of one site to its latest events, reading only those and its sources' events."""

import math

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.states import UNKNOWN
from streamising.eventlog.log import FLIP_BIT, STATE_MASK
from streamising.numerics.jit import inner_kernel, kernel
from streamising.queries.event_index import EventIndex, center_state, find_entry
from streamising.queries.flip_terms import Model, Terms, compute_backgrounds, compute_terms
from streamising.queries.rates import (
    HOURS_PER_DAY,
    Rates,
    find_age_range,
    locate_hour,
    round_level,
)
from streamising.queries.tuning import (
    AGE_BIN_COUNT,
    AGE_PRIOR,
    DWELLS_PER_AGE_BIN,
    LEVEL_COUNT,
    LEVEL_PRIOR,
    MAX_FIT_EVENT_COUNT,
    MAX_PRECEDENT_COUNT,
)

_ITERATION_COUNT = 5
_MAX_QUANTILE_SAMPLE = 256
# A cell's rate is a product of one factor of each of these kinds, which are fitted in this order.
# If the age came first, it would explain the quiet of each night.
_HOUR, _WEEKEND_HOUR, _AGE, _LEVEL, _KIND_COUNT = range(5)
_MAX_CLASS_COUNT = 4 * HOURS_PER_DAY


@inner_kernel
def _list_flips(index: EventIndex, first: int, last: int, state: int) -> Ints:
    """Return the flips to ``state`` among the entries after ``first``, up to ``last``."""
    flips, count = np.empty(last - first, np.int64), 0
    codes = index.codes
    for event in index.entries[first + 1 : last + 1]:
        if codes[event] & FLIP_BIT and codes[event] & STATE_MASK == state:
            flips[count], count = event, count + 1
    return flips[:count]


@inner_kernel
def _set_age_limits(index: EventIndex, first: int, last: int, state: int, limits: Floats) -> None:
    """Set ``limits`` to quantiles of the complete dwells that end in ``state``, ends included."""
    times, codes, entries = index.times, index.codes, index.entries
    sample, count, shortest, longest = np.empty(_MAX_QUANTILE_SAMPLE), 0, np.inf, 0.0
    stride, dwell_count = 1 + (last - first) // (2 * _MAX_QUANTILE_SAMPLE), 0
    for entry in range(last, first, -1):
        code = codes[entries[entry]]
        if code & codes[entries[entry - 1]] & FLIP_BIT and code & STATE_MASK == state:
            duration = times[entries[entry]] - times[entries[entry - 1]]
            shortest, longest = min(shortest, duration), max(longest, duration)
            if dwell_count % stride == 0 and count < len(sample):
                rank, count = count, count + 1
                while rank and sample[rank - 1] > duration:
                    sample[rank], rank = sample[rank - 1], rank - 1
                sample[rank] = duration
            dwell_count += 1
    limits[:] = np.inf
    inner_count = min(AGE_BIN_COUNT - 2, count // DWELLS_PER_AGE_BIN)
    if inner_count > 0:
        # Equal durations, as of ticked times, must fall inside a range of positive length.
        limits[0], limits[inner_count] = 0.999 * shortest, 1.001 * longest
        for k in range(1, inner_count):
            limits[k] = 1.001 * sample[k * (count - 1) // inner_count]


@inner_kernel
def _tabulate_exposures(model: Model, site: int, first: int, stop: int) -> Floats:
    """Return the time at risk from entry ``first`` to the last event before ``stop``.

    The axes are the state that the site could turn to, the age range, the level and the hour class.
    """
    (times, codes, entries, offsets, ends, _), links, rates, clock = model
    limits, level_steps, weights = rates.age_limits, links.level_steps, links.effect_weights
    exposures = np.zeros((2, AGE_BIN_COUNT, LEVEL_COUNT, clock.class_count))
    first_row = links.effect_offsets[site]
    sources = links.effect_sources[first_row : links.effect_offsets[site + 1]]
    # The entry of each source's latest event, and the index of its next event.
    cursors, next_events = np.empty(len(sources), np.int64), np.empty(len(sources), np.int64)
    fields = np.zeros(2)
    for k in range(len(sources)):
        end = ends[sources[k]]
        cursors[k] = cursor = find_entry(entries, offsets[sources[k]], end, entries[first])
        next_events[k] = entries[cursor + 1] if cursor + 1 < end else stop
        for state in range(2):
            sign = center_state(codes[entries[cursor]] & STATE_MASK)
            fields[state] += sign * weights[first_row + k, state]
    entry, age_range, hour_class, hour_end = first, 0, 0, -np.inf
    time = dwell_start = times[entries[first]]
    while True:
        event, source = entries[entry + 1] if entry + 1 < ends[site] else stop, -1
        for k in range(len(sources)):
            if next_events[k] < event:
                event, source = next_events[k], k
        end_time, state = times[min(event, stop - 1)], 1 - (codes[entries[entry]] & STATE_MASK)
        if state != 1 - UNKNOWN:
            level = round_level(fields[state], level_steps[2 * site + state])
            while time < end_time:
                if time >= hour_end:
                    hour_class, hour_end = locate_hour(clock, time)
                range_end = dwell_start + limits[2 * site + state, age_range]
                piece_end = max(min(range_end, hour_end, end_time), time)
                exposures[state, age_range, level, hour_class] += piece_end - time
                time, age_range = piece_end, age_range + (range_end <= piece_end)
        time = end_time
        if event >= stop:
            return exposures
        if source < 0:
            entry, age_range, dwell_start = entry + 1, 0, time
            hour_end = hour_end if codes[event] & FLIP_BIT else -np.inf  # a new run may start
            continue
        old_sign = center_state(codes[entries[cursors[source]]] & STATE_MASK)
        change = center_state(codes[event] & STATE_MASK) - old_sign
        fields[0] += change * weights[first_row + source, 0]
        fields[1] += change * weights[first_row + source, 1]
        cursors[source] = cursor = cursors[source] + 1
        next_events[source] = entries[cursor + 1] if cursor + 1 < ends[sources[source]] else stop


@inner_kernel
def _list_cells(
    model: Model, transition: int, table: Floats, flips: Ints, terms: Terms
) -> tuple[Ints, Floats, Ints]:
    """Return the classes and exposure of each cell of ``table`` in use, and each flip's cell."""
    rates, clock = model.rates, model.clock
    cell_numbers, flip_cells = np.zeros(table.size, np.int64), np.empty(len(flips), np.int64)
    for k in range(len(flips)):
        cell = terms.age_ranges[k] * LEVEL_COUNT + terms.levels[k]
        flip_cells[k] = cell * clock.class_count + terms.hour_classes[k]
        cell_numbers[flip_cells[k]] = 1
    classes, exposures = np.empty((table.size, _KIND_COUNT), np.int64), np.empty(table.size)
    count = cell = 0
    for age_range in range(AGE_BIN_COUNT):
        is_long = age_range >= rates.first_long_ranges[transition]
        for level in range(LEVEL_COUNT):
            for hour_class in range(clock.class_count):
                if cell_numbers[cell] or table[age_range, level, hour_class]:
                    classes[count, _AGE], classes[count, _LEVEL] = age_range, level
                    classes[count, _HOUR] = 2 * (hour_class % HOURS_PER_DAY) + is_long
                    classes[count, _WEEKEND_HOUR] = 2 * hour_class + is_long
                    exposures[count] = table[age_range, level, hour_class]
                    cell_numbers[cell], count = count, count + 1
                cell += 1
    for k in range(len(flips)):
        flip_cells[k] = cell_numbers[flip_cells[k]]
    return classes[:count], exposures[:count], flip_cells


@inner_kernel
def _build_prior_means(
    model: Model, transition: int, classes: Ints, exposures: Floats, background_count: float
) -> Floats:
    """Return the prior mean of each factor. That of a level follows from the arrows."""
    rates, means = model.rates, np.ones((_KIND_COUNT, _MAX_CLASS_COUNT))
    mean_dwell = rates.exposures[transition] / (background_count + AGE_PRIOR)
    for age_range in range(AGE_BIN_COUNT):
        # A dwell that has outlasted all others is expected to last about as long again.
        start = rates.age_limits[transition, age_range - 1] if age_range else 0.0
        means[_AGE, age_range] = 1 / max(mean_dwell, start if start < np.inf else 0.0)
    for level in range(LEVEL_COUNT):
        log_factor = model.links.level_steps[transition] * (level - LEVEL_COUNT // 2)
        means[_LEVEL, level] = math.exp(min(max(log_factor, -30.0), 30.0))
    total = weighted_total = 1e-12 * rates.exposures[transition]
    for cell in range(len(classes)):
        total += exposures[cell]
        weighted_total += exposures[cell] * means[_LEVEL, classes[cell, _LEVEL]]
    for level in range(LEVEL_COUNT):
        means[_LEVEL, level] *= total / weighted_total
    return means


@inner_kernel
def _estimate_shape(observed: Floats, expected: Floats) -> float:
    """Return the shape of a gamma prior with the variance of the ratios, less that of chance."""
    excess = total = 0.0
    for k in range(len(observed)):
        if expected[k] > 0:
            excess += ((observed[k] - expected[k]) ** 2 - observed[k]) / expected[k]
            total += expected[k]
    return max(total / excess, AGE_PRIOR) if excess > 1e-9 * total else 1e9


@inner_kernel
def _fit_factors(model: Model, transition: int, table: Floats, flips: Ints, terms: Terms) -> None:
    """Fit the factors by turns. A flip counts less the part that triggers explain."""
    rates, trigger_hazards, inhibitions = model.rates, terms.trigger_hazards, terms.inhibitions
    classes, exposures, flip_cells = _list_cells(model, transition, table, flips, terms)
    untriggered_count = 0.0
    for hazard in trigger_hazards:
        untriggered_count += 1 / (1 + hazard * rates.exposures[transition] / len(flips))
    means = _build_prior_means(model, transition, classes, exposures, untriggered_count)
    factors, cell_rates, counts = means.copy(), np.empty(len(classes)), np.empty(len(classes))
    observed, expected = np.empty(_MAX_CLASS_COUNT), np.empty(_MAX_CLASS_COUNT)
    for cell in range(len(classes)):
        cell_rates[cell] = means[_AGE, classes[cell, _AGE]] * means[_LEVEL, classes[cell, _LEVEL]]
    for _ in range(_ITERATION_COUNT):
        counts[:] = 0.0
        for k in range(len(flips)):
            background = cell_rates[flip_cells[k]] * inhibitions[k]
            counts[flip_cells[k]] += background / (background + trigger_hazards[k])
        for kind in range(_HOUR if model.clock.class_count > 1 else _AGE, _KIND_COUNT):
            observed[:], expected[:] = 0.0, 0.0
            for cell in range(len(classes)):
                k = classes[cell, kind]
                observed[k] += counts[cell]
                expected[k] += exposures[cell] * cell_rates[cell] / factors[kind, k]
            shape = AGE_PRIOR if kind == _AGE else LEVEL_PRIOR
            shape = shape if kind >= _AGE else _estimate_shape(observed, expected)
            for k in range(_MAX_CLASS_COUNT):
                factor = (observed[k] + shape) / (expected[k] + shape / means[kind, k])
                observed[k], factors[kind, k] = factor / factors[kind, k], factor
            for cell in range(len(classes)):
                cell_rates[cell] *= observed[classes[cell, kind]]
    for age_range in range(AGE_BIN_COUNT):
        rates.age_rates[transition, age_range] = factors[_AGE, age_range]
    for level in range(LEVEL_COUNT):
        rates.level_factors[transition, level] = factors[_LEVEL, level]
    for k in range(2 * model.clock.class_count):
        factor = factors[_HOUR, k % (2 * HOURS_PER_DAY)] * factors[_WEEKEND_HOUR, k]
        rates.hour_factors[transition, k % 2, k // 2] = factor


@inner_kernel
def _keep_surprising_flips(
    rates: Rates, transition: int, flips: Ints, backgrounds: Floats, trigger_hazards: Floats
) -> None:
    kept_flips, hazards = rates.surprising_flips[transition], rates.surprising_hazards[transition]
    hazards[:] = np.inf
    for k in range(len(flips)):
        rank, hazard = MAX_PRECEDENT_COUNT - 1, backgrounds[k] + trigger_hazards[k]
        if hazard < hazards[rank]:
            while rank and hazards[rank - 1] > hazard:
                kept_flips[rank], hazards[rank] = kept_flips[rank - 1], hazards[rank - 1]
                rank -= 1
            kept_flips[rank], hazards[rank] = flips[k], hazard


@kernel
def fit_sites(model: Model, sites: Ints, stops: Ints) -> None:
    """Set the rows of ``model.rates`` for ``sites``, each from the events before its stop."""
    index, rates = model.events, model.rates
    for site in sites:
        last = find_entry(index.entries, index.offsets[site], index.ends[site], stops[site])
        first = max(index.offsets[site], last - MAX_FIT_EVENT_COUNT)
        for state in range(2):
            _set_age_limits(index, first, last, state, rates.age_limits[2 * site + state])
        exposures = _tabulate_exposures(model, site, first, stops[site])
        for state in range(2):
            transition, flips = 2 * site + state, _list_flips(index, first, last, state)
            # A state in which no time was spent lasts as long as the site's other one.
            exposure = exposures[state].sum() or exposures[1 - state].sum() or 1.0
            rates.flip_counts[transition], rates.exposures[transition] = len(flips), exposure
            rates.first_long_ranges[transition] = find_age_range(
                rates.age_limits, transition, exposure / max(len(flips), 1)
            )
            terms = compute_terms(model, flips, flips[:0], index.times[:0])
            _fit_factors(model, transition, exposures[state], flips, terms)
            backgrounds = compute_backgrounds(model, flips, terms)
            _keep_surprising_flips(rates, transition, flips, backgrounds, terms.trigger_hazards)


@kernel
def compute_fit_stops(index: EventIndex, stop: int, interval: int) -> Ints:
    """Return for each site the end of the events to fit: ``stop``, rounded down.

    It advances after every ``interval`` events, with a different phase for each site, and whenever
    the site's own events have grown by about a tenth. So only a few fits are due at any time.
    """
    site_count = len(index.ends)
    stops = np.empty(site_count, np.int64)
    for site in range(site_count):
        first = index.offsets[site]
        count, step = find_entry(index.entries, first, index.ends[site], stop) - first, 1
        while count >= 16 * step:
            step *= 2
        periodic_stop = stop - (stop + site * interval // site_count) % interval
        stops[site] = max(
            periodic_stop, index.entries[first + count - count % step] + 1, site_count
        )
    return stops
