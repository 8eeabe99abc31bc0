"""The definition of a chattering alarm."""

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints


def mark_chattering_raises(times: Ints | Floats, runs: Ints, count: int, window: float) -> Flags:
    """Return whether each of one alarm's raises is among ``count`` within ``window`` in a run."""
    lag = min(count - 1, len(times))
    firsts, lasts = slice(0, len(times) - lag), slice(lag, None)
    starts_burst = (times[lasts] - times[firsts] <= window) & (runs[lasts] == runs[firsts])
    burst_count_steps = np.zeros(len(times) + 1, np.int64)
    burst_count_steps[firsts] += starts_burst
    burst_count_steps[lag + 1 :] -= starts_burst
    return burst_count_steps[:-1].cumsum() > 0
