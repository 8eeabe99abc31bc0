"""The states of polled sites at regular times."""

import numpy as np

from streamising.common.arrays import Floats
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import read_segments

MAX_SITE_COUNT, SAMPLES_PER_FLIP = 32, 4
# The weights of the earlier samples in a site's average. It spans about one mean dwell time.
_PAST_WEIGHTS = np.append(0.0, 0.75 ** np.arange(24) * 0.25)


def average_past(samples: Floats) -> Floats:
    """Return, at each of one site's ``samples``, a weighted mean of the earlier ones."""
    return np.convolve(samples, _PAST_WEIGHTS)[: len(samples)]


def sample_states(history: EventHistory, sites: list[int]) -> tuple[Floats, float]:
    """Return the centred states of each site at regular times, and the time between two."""
    segments = read_segments(history, sites)
    states = segments.configs >> np.arange(len(sites))[:, None] & 1
    sample_count = SAMPLES_PER_FLIP * np.count_nonzero(np.diff(states[:2]), axis=1).min()
    step = float(segments.durations.sum() / max(sample_count, 1))
    times = (np.arange(sample_count) + 0.5) * step
    samples = states[:, np.searchsorted(segments.durations.cumsum(), times)].astype(float)
    return samples - samples.sum(axis=1, keepdims=True) / max(sample_count, 1), step
