"""A site's own bursts: its clock switches between a slow and a fast rate, whatever its field is.

The posterior of that clock is computed under the direct links, and then weights the site's dwell
times under every hypothesis. That variational bound is exact only for the links, so it can
understate a driver's gain but not overstate it.
"""

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.latent import tuning
from streamising.latent.smoother import Posterior, smooth_driver


def _infer_clock(
    durations: Floats, rates: Floats, flips: Ints, factors: Floats, exit_rates: Floats
) -> Posterior:
    """The log likelihood omits the log ``rates`` at the ``flips``."""
    event_rates = np.ones((2, len(durations)))
    event_rates[:, flips] = factors[:, None]
    exits = np.repeat(exit_rates[:, None], len(durations), axis=1)
    return Posterior(*smooth_driver(durations, exits, np.outer(factors, rates), event_rates))


def estimate_clock_factors(durations: Floats, rates: Floats, flips: Ints) -> Floats | None:
    """Return the expected factor on ``rates`` in each interval, or ``None`` if there are no bursts.

    ``flips`` are the indices of the intervals that a flip of the site ends.
    """
    if len(flips) < tuning.MIN_FLIP_COUNT:
        return None
    # EM reads one interval for each dwell time, with the mean rate in it.
    dwells = np.diff(durations.cumsum()[flips]).clip(1e-100)
    exposures, indices = np.diff((durations * rates).cumsum()[flips]), np.arange(len(dwells))
    factors, exit_rates = np.array([0.3, 3.0]), np.full(2, 0.2 / dwells.mean())
    for _ in range(tuning.BURST_ITERATIONS):
        posterior = _infer_clock(dwells, exposures / dwells, indices, factors, exit_rates)
        expected_counts = posterior.dwells @ (exposures / dwells)
        factors = (posterior.end_probabilities.sum(axis=1) + 1) / (expected_counts + 1)
        exit_rates = (posterior.exits.sum(axis=1) + 1) / (posterior.dwells.sum(axis=1) + 1e-100)
    if not posterior.log_likelihood + exposures.sum() > tuning.MIN_BURST_GAIN * len(flips):
        return None
    posterior = _infer_clock(durations, rates, flips, factors, exit_rates)
    return np.asarray(factors @ posterior.dwells / posterior.dwells.sum(axis=0).clip(1e-100))
