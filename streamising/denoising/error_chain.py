"""Forward-backward on the two-state chain of one sensor, which is correct or inverted."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Floats, States
from streamising.common.states import UNKNOWN
from streamising.denoising.tuning import MAX_LOG_ODDS, MIN_RATE
from streamising.numerics.jit import inner_kernel
from streamising.numerics.simd import exp

Draws = NDArray[np.uint16]
"""Uniform random integers, which are faster to generate than floats."""

# Forward weights beyond this factor are normalised. One step cannot overflow from within it.
_MAX_WEIGHT = 1e30


class ErrorChain(NamedTuple):
    readings: States  # the last is unknown
    durations: Floats
    correct_rates: Floats  # the true flip rate at the end of each reading, if that is correct
    inverted_rates: Floats  # the same, if it is inverted
    onset: float
    recovery: float


@inner_kernel
def filter_forward(chain: ErrorChain, log_odds: Floats) -> Floats:
    """Return each reading's error odds given the data up to its end.

    ``log_odds`` is the log-likelihood ratio of on against off, from the data during each reading.
    """
    readings, durations, correct_rates, inverted_rates, onset, recovery = chain
    error_odds = np.empty(len(readings))
    for k in range(len(readings)):
        sign = -1.0 if readings[k] else 1.0
        gain = sign * log_odds[k] - (recovery - onset) * durations[k]
        error_odds[k] = exp(min(gain, MAX_LOG_ODDS))
    # The recursion is on two weights, since a division in it would triple its latency.
    inverted, correct = onset, recovery
    for k in range(len(readings)):
        if readings[k] == UNKNOWN:
            error_odds[k], inverted, correct = 0.0, onset, recovery
            continue
        inverted *= error_odds[k]
        error_odds[k] = min(inverted / correct, 1 / MIN_RATE)
        if not (correct > 1 / _MAX_WEIGHT and inverted + correct < _MAX_WEIGHT):
            inverted, correct = error_odds[k], 1.0
        inverted, correct = (
            correct * onset + inverted * inverted_rates[k],
            correct * correct_rates[k] + inverted * recovery,
        )
    return error_odds


@inner_kernel
def compute_evidence(chain: ErrorChain, error_odds: Floats) -> float:
    """Return the log-likelihood ratio of the data, for a noisy against a noise-free sensor."""
    readings, durations, correct_rates, _, onset, recovery = chain
    evidence, product = 0.0, 1.0
    for k in range(len(readings)):
        if readings[k] == UNKNOWN:
            continue
        evidence -= onset * durations[k]  # a noise-free sensor has no onset hazard
        if readings[k + 1] == UNKNOWN:
            # The second term normalises the prior at the start of the known interval.
            evidence += math.log1p(error_odds[k]) - math.log1p(onset / recovery)
        else:
            product *= 1 + error_odds[k] * recovery / correct_rates[k]
        if product > _MAX_WEIGHT:
            evidence, product = evidence + math.log(product), 1.0
    return evidence + math.log(product)


@inner_kernel
def sample_backward(
    chain: ErrorChain, error_odds: Floats, draws: Draws, errors: Floats
) -> tuple[States, tuple[float, float, float]]:
    """Sample the true states, and store the error probabilities in ``errors``.

    Also return the expected number of onsets, number of recoveries, and time spent in error.
    """
    readings, durations, correct_rates, inverted_rates, onset, recovery = chain
    # The probability that a reading is inverted, given the next reading.
    if_correct, if_inverted = np.empty(len(readings)), np.empty(len(readings))
    for k in range(len(readings)):
        recovers, persists = error_odds[k] * recovery, error_odds[k] * inverted_rates[k]
        if_correct[k] = recovers / (recovers + correct_rates[k])
        if_inverted[k] = persists / (persists + onset)
    states, onset_count, recovery_count, error_time = np.empty_like(readings), 0.0, 0.0, 0.0
    error, inversion, next_reading = 0.0, 0, UNKNOWN
    for offset in range(len(readings)):
        k = np.uint64(len(readings) - 1 - offset)  # type: ignore[assignment]
        draw = (draws[k] + 0.5) / 2**16
        if (readings[k] | next_reading) & UNKNOWN:
            error = error_odds[k] / (1 + error_odds[k])
            inversion = int(draw < error)
        else:
            recovers, persists = (1 - error) * if_correct[k], error * if_inverted[k]
            onset_count, recovery_count = (
                onset_count + (error - persists),
                recovery_count + recovers,
            )
            error = if_correct[k] + error * (if_inverted[k] - if_correct[k])
            outcomes = int(draw < if_correct[k]) + 2 * int(draw < if_inverted[k])
            inversion = outcomes >> inversion & 1  # a branch here would often be mispredicted
        states[k], errors[k], next_reading = readings[k] ^ inversion, error, readings[k]
        error_time += error * durations[k]
    return states, (onset_count, recovery_count, error_time)
