"""The lags from a source's events to a target's flips, and the time at risk at each lag."""

from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.hazard.risk_set import RiskSet
from streamising.hazard.tuning import MAX_PENDING_EVENTS
from streamising.numerics.jit import inner_kernel

# In place of a flip's index: the lag at which a source event enters or leaves the risk set.
_ENTRY, _CENSORING = -2, -1


class LagPairs(NamedTuple):
    """Pairs of a source event and a later flip of the target, in order of lag."""

    lags: Floats
    flip_indices: Ints
    exposures: Floats
    """The time at risk at lags up to each pair's, summed over the source's events."""


@inner_kernel
def sort_indices(values: Floats) -> Ints:
    """Argsort nonnegative ``values`` in single precision.

    This radix sort both runs and compiles several times faster than Numba's sort.
    """
    keys, sorted_keys = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    offsets = np.zeros((4, 257), np.int32)
    for k in range(len(values)):
        keys[k] = np.int64(np.float32(values[k]).view(np.int32)) << 32 | k
        for byte in range(4):
            offsets[byte, np.uint32((keys[k] >> 32 + 8 * byte & 255) + 1)] += 1
    for byte in range(4):
        for digit in range(256):
            offsets[byte, digit + 1] += offsets[byte, digit]
        for k in range(len(keys)):
            digit = keys[k] >> 32 + 8 * byte & 255
            sorted_keys[np.uint32(offsets[byte, np.uint32(digit)])] = keys[k]
            offsets[byte, np.uint32(digit)] += 1
        keys, sorted_keys = sorted_keys, keys
    for k in range(len(keys)):
        keys[k] &= 0xFFFFFFFF
    return keys


@inner_kernel
def _integrate_exposure(lags: Floats, kinds: Ints, at_risk_count: int) -> LagPairs:
    """Each of ``kinds`` is the index of a flip, _ENTRY or _CENSORING."""
    pair_lags, exposures = np.empty(len(lags)), np.empty(len(lags))
    flip_indices = np.empty(len(lags), np.int64)
    count, exposure, previous = 0, 0.0, 0.0
    for k in sort_indices(lags):
        exposure += at_risk_count * max(lags[k] - previous, 0.0)
        previous, at_risk_count = lags[k], at_risk_count + (1 if kinds[k] == _ENTRY else -1)
        pair_lags[count], flip_indices[count], exposures[count] = lags[k], kinds[k], exposure
        count += kinds[k] >= 0
    return LagPairs(pair_lags[:count], flip_indices[:count], exposures[:count])


@inner_kernel
def list_dwell_pairs(risk: RiskSet) -> LagPairs:
    """Pair each flip with the start of its own dwell."""
    lags, kinds, count = np.empty(len(risk.ends)), np.empty(len(risk.ends), np.int64), 0
    for k in range(len(lags)):
        lags[count], kinds[count] = risk.ends[k] - risk.starts[k], risk.flip_indices[k]
        count += risk.has_age[k]
    return _integrate_exposure(lags[:count], kinds[:count], count)


@inner_kernel
def list_lag_pairs(risk: RiskSet, source_times: Floats, max_lag: float) -> LagPairs:
    """Pair each source event with the flips up to ``max_lag`` later, while observation lasts."""
    capacity = 2 * MAX_PENDING_EVENTS * (len(risk.ends) + 1) + len(source_times)
    lags, kinds = np.empty(capacity), np.empty(capacity, np.int64)
    count = first = at_risk_count = 0
    for event in range(len(source_times)):
        time, reach = source_times[event], max_lag
        if event + MAX_PENDING_EVENTS < len(source_times):
            reach = min(reach, source_times[event + MAX_PENDING_EVENTS] - time)
        while first < len(risk.ends) and risk.ends[first] <= time:
            first += 1
        for k in range(first, len(risk.ends)):
            entry_lag, exit_lag = risk.starts[k] - time, risk.ends[k] - time
            if entry_lag >= reach or (entry_lag > 0 and not risk.has_age[k]):
                break
            lags[count], kinds[count] = entry_lag, _ENTRY
            count, at_risk_count = count + (entry_lag > 0), at_risk_count + (entry_lag <= 0)
            lags[count] = min(exit_lag, reach)
            kinds[count] = risk.flip_indices[k] if exit_lag < reach else _CENSORING
            count += lags[count] < max_lag
    return _integrate_exposure(lags[:count], kinds[:count], at_risk_count)
