"""The forward filter for whether a sensor's reading is wrong, and its score against the Ising fit.

Bit 0 of a configuration is the sensor, and bits 1 and 2 are two of its neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.eventlog.segments import Segments
from streamising.numerics.jit import inner_kernel, kernel

_MAX_LOG_ODDS = 30.0


class GlitchRates(NamedTuple):
    fitted: Floats
    """The flip rates of the Ising fit to the readings, by bit and cell."""
    latent: Floats
    """The flip rates of the true states, by whether the reading is wrong, bit and cell."""
    onset: float
    recovery: float
    """With ``onset``: the rates at which a glitch starts and ends."""


@inner_kernel
def _integrate_probability(log_odds: float, slope: float, duration: float) -> float:
    """Return the integral of a probability whose log odds change linearly in time."""
    change = slope * duration
    if abs(change) < 1e-4:
        return duration / (1 + math.exp(-log_odds - change / 2))
    return float(np.logaddexp(0.0, log_odds + change) - np.logaddexp(0.0, log_odds)) / slope


@kernel
def compute_glitch_score(
    segments: Segments, cells: Codes, flipped_bits: Ints, rates: GlitchRates
) -> tuple[float, float]:
    """Return the score and variance for the dependence of the neighbours' rates on the filter.

    Only the variation within a configuration of the three bits counts. It depends only on the past,
    so the score has mean zero in any Markov system. The sensor's own flips are not scored, as its
    dwell times need not be exponential.
    """
    fitted, latent, onset, recovery = rates
    # By bit and configuration: the observed and the expected flips, their sums of the predicted
    # relative change in rate, and the observed sum of its square.
    sums, log_odds = np.zeros((3, 8, 5)), math.log(onset / recovery)
    for k in range(len(cells)):
        cell, duration, config = cells[k], segments.durations[k], segments.configs[k] & 7
        slope = onset - recovery
        for bit in range(3):
            slope += latent[0, bit, cell] - latent[1, bit, cell]
        integral = _integrate_probability(log_odds, slope, duration)
        log_odds = max(-_MAX_LOG_ODDS, min(_MAX_LOG_ODDS, log_odds + slope * duration))
        odds = math.exp(log_odds)
        for bit in range(1, 3):
            effect = (latent[1, bit, cell] - latent[0, bit, cell]) / fitted[bit, cell]
            row = sums[bit, config]
            row[1] += fitted[bit, cell] * duration
            row[3] += fitted[bit, cell] * effect * integral
            if flipped_bits[k] == bit:
                value = effect * odds / (1 + odds)
                row[0], row[2], row[4] = row[0] + 1, row[2] + value, row[4] + value * value
        bit = flipped_bits[k]
        if bit > 0:
            log_odds += math.log(latent[1, bit, cell] / latent[0, bit, cell])
        elif bit == 0:  # the state flipped, or a glitch started or ended
            wrong = odds * latent[1, 0, cell] + onset
            log_odds = math.log(wrong / (latent[0, 0, cell] + odds * recovery))
    score = variance = 0.0
    for bit in range(1, 3):
        for config in range(8):
            flips, expected, observed_sum, expected_sum, squares = sums[bit, config]
            if flips > 1 and expected > 0:
                mean = expected_sum / expected
                score += observed_sum - flips * mean
                variance += squares - 2 * mean * observed_sum + flips * mean * mean
    return score, max(variance, 0.0)
