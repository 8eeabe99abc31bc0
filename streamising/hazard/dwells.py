"""The intervals in which each transition could occur, and what their lengths say of a site.

Transition ``2 * site + state`` turns a site to that state.
"""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Flags, Floats, Ints, States
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, STATE_MASK, EventHistory
from streamising.numerics.jit import kernel
from streamising.numerics.ragged import compute_offsets
from streamising.regression.sampling_diagnostics import estimate_tick

_SAMPLE_SIZE = 128


class Dwells(NamedTuple):
    """Those of transition k are in ``offsets[k]:offsets[k + 1]``, in time order."""

    offsets: Ints
    starts: Floats
    ends: Floats
    observed_since: Floats
    """When the site last reported without a flip. If that is the start, its age is unknown."""
    ends_with_flip: Flags


@kernel
def _fill_dwells(
    times: Floats, codes: Codes, states: States, period: tuple[float, float], dwells: Dwells
) -> Ints:
    """Return the end of each transition's dwells. If ``dwells`` has no rows, only count them."""
    ends, site_count = dwells.offsets[:-1].copy(), len(states)
    since = np.full((2, site_count), period[0])
    for k in range(len(times) + site_count):
        code = codes[k] if k < len(times) else (k - len(times)) << SITE_SHIFT | UNKNOWN
        site, time = code >> SITE_SHIFT, times[k] if k < len(times) else period[1]
        is_flip, state = code & FLIP_BIT != 0, states[site]
        if state != UNKNOWN and (is_flip or time > since[0, site]):
            row = ends[2 * site + 1 - state]
            ends[2 * site + 1 - state] += 1
            if len(dwells.ends):
                dwells.starts[row], dwells.ends[row] = since[0, site], time
                dwells.observed_since[row], dwells.ends_with_flip[row] = since[1, site], is_flip
        states[site], since[0, site] = code & STATE_MASK, time
        since[1, site] = since[1, site] if is_flip else time
    return ends


def list_dwells(history: EventHistory) -> Dwells:
    counts = np.zeros(2 * len(history.initial_states), np.int64)
    period = float(history.start_time), float(history.end_time)
    for _ in range(2):  # count, then fill
        size, states = counts.sum(), history.initial_states.copy()
        starts, ends, since = np.empty((3, size))
        dwells = Dwells(compute_offsets(counts), starts, ends, since, np.empty(size, np.bool_))
        counts = _fill_dwells(history.times, history.codes, states, period, dwells)
    return dwells


def describe_sites(dwells: Dwells, rounding: float) -> tuple[Floats, Flags]:
    """Return each site's tick, or 0, and whether it mostly stays on for one exact duration."""
    counts = np.diff(dwells.offsets)[:, None]
    columns = np.arange(min(_SAMPLE_SIZE, counts.max(initial=1)))
    rows = dwells.offsets[:-1, None] + columns * np.maximum(counts, len(columns)) // len(columns)
    rows = np.minimum(rows, len(dwells.ends) - 1)
    is_complete = dwells.ends_with_flip[rows] & (dwells.starts[rows] > dwells.observed_since[rows])
    is_complete &= columns < counts
    durations = np.where(is_complete, dwells.ends[rows] - dwells.starts[rows], np.inf)
    on_durations, on_counts = np.sort(durations[OFF::2]), is_complete[OFF::2].sum(axis=1)
    sites = np.arange(len(on_counts))
    is_pulse = (
        on_durations[sites, on_counts // 2] <= on_durations[sites, on_counts // 50] + rounding
    )
    is_pulse &= on_counts > 3
    # The end of a pulse may be off the lattice, but whole cycles are on it.
    cycles = durations.reshape(len(sites), 2, -1)
    cycles[is_pulse, ON] += on_durations[is_pulse, on_counts[is_pulse] // 2, None]
    cycles[is_pulse, OFF] = np.inf
    samples = np.sort(cycles.reshape(len(sites), -1))
    ticks = np.array([estimate_tick(sample, rounding) for sample in samples])
    return np.maximum(ticks, _find_decimal_tick(samples, rounding)), is_pulse


def _find_decimal_tick(durations: Floats, rounding: float) -> float:
    """Return the largest power of ten, up to 1, of which all finite ``durations`` are multiples.

    Timestamps that are printed with a few decimals have such a tick, however sparse they are.
    """
    durations = durations[np.isfinite(durations)][:4096]
    for tick in (10.0 ** -np.arange(7)).tolist():
        is_multiple = np.abs(durations - tick * np.rint(durations / tick)) <= rounding
        if (
            tick > 5 * rounding
            and is_multiple.all()
            and len(np.unique(np.rint(durations / tick))) > 3
        ):
            return float(tick)
    return 0.0
