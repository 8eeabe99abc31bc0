"""The alternative to a driver: direct links, with sensors that are wrong from time to time.

The true state behind a noisy sensor is unreported too, but it changes only together with a reading.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.latent.driver_fit import DriverFit, DriverModel, Regression
from streamising.numerics.jit import kernel
from streamising.regression.fit import FIELD, Fit


@kernel
def smooth_errors(
    hazards: Floats, true_rates: Floats, glitch_rates: Floats, masks: Ints
) -> tuple[float, Floats, Floats]:
    """Return the log likelihood, each state's posterior, and its part that ends in a glitch.

    Arrays have a row for each state, whose bits are the wrong sensors, and a column for each
    interval. The event that ends an interval is true, or else toggles the bit in ``masks``.
    """
    state_count, count = hazards.shape
    posterior, glitches = np.empty((state_count, count)), np.empty((state_count, count))
    survivals, vector = np.empty((count, state_count)), np.full(state_count, 1 / state_count)
    log_likelihood, following = 0.0, np.empty(state_count)
    for k in range(count):
        lowest, total = hazards[0, k], 0.0
        for state in range(state_count):
            lowest = min(lowest, hazards[state, k])
        for state in range(state_count):
            survivals[k, state] = math.exp(max(lowest - hazards[state, k], -200.0))
            posterior[state, k] = vector[state] * survivals[k, state]
        for state in range(state_count):
            other = state ^ masks[k]
            vector[state] = posterior[state, k] * true_rates[state, k]
            vector[state] += posterior[other, k] * glitch_rates[other, k]
            total += vector[state]
        for state in range(state_count):
            vector[state] /= total
        log_likelihood += math.log(total) - lowest
    vector[:] = 1.0
    for k in range(count - 1, -1, -1):
        total = 0.0
        for state in range(state_count):
            glitches[state, k] = glitch_rates[state, k] * vector[state ^ masks[k]]
            following[state] = true_rates[state, k] * vector[state] + glitches[state, k]
            total += posterior[state, k] * following[state]
        for state in range(state_count):
            glitches[state, k] *= posterior[state, k] / total
            posterior[state, k] *= following[state] / total
            vector[state] = following[state] * survivals[k, state] / total
    return log_likelihood, posterior, glitches


@dataclass
class NoiseModel(DriverModel):
    """The parameters under ``None`` are the log onset and recovery rates of each of ``sensors``."""

    sensors: list[int]

    @classmethod
    def from_links(cls, model: DriverModel, sensors: list[int]) -> "NoiseModel":
        regressions: dict[int | None, Regression] = {}
        for site, regression in model.regressions.items():
            if site is not None:
                sites, masks = [site, *regression.covariates], [0]
                for sensor in sensors:
                    bit = 1 << sites.index(sensor) if sensor in sites else 0
                    masks += [mask ^ bit for mask in masks]
                regressions[site] = regression.with_masks(masks)
        return cls(model.events, regressions, sensors)

    def _update(self, thetas: Mapping[int | None, Floats]) -> DriverFit:
        durations, states = self.events.durations, np.arange(1 << len(self.sensors))
        total_rates, true_rates = self._sum_rates(thetas, len(states))
        glitch_rates, masks = np.zeros_like(true_rates), np.zeros(len(durations), np.int64)
        for bit, site in enumerate(self.sensors):
            rates = np.exp(thetas[None][2 * bit + (states >> bit & 1), None].clip(-200, 200))
            flips = self.regressions[site].cells.flips
            total_rates += rates * self.regressions[site].exposure_factors
            glitch_rates[:, flips], masks[flips] = rates, 1 << bit
        inputs = total_rates * durations, true_rates, glitch_rates, masks
        log_likelihood, posterior, glitches = smooth_errors(*inputs)
        dwells, true_flips, fits = posterior * durations, posterior - glitches, {}
        for key, regression in self.regressions.items():
            driver_bit = len(thetas[key]) - FIELD - 1
            fits[key] = regression.maximize(thetas[key], dwells, true_flips, driver_bit)
        log_rates = []
        for bit, site in enumerate(self.sensors):
            regression, is_wrong = self.regressions[site], states >> bit & 1
            changes = np.bincount(is_wrong, glitches[:, regression.cells.flips].sum(axis=1))
            exposures = np.bincount(is_wrong, dwells @ regression.exposure_factors)
            log_rates += [np.log(changes + 1e-3) - np.log(exposures + 1e-100)]
        fits[None] = Fit(np.concatenate(log_rates), np.zeros((0, 0)), np.zeros((0, 0)), 0.0)
        return DriverFit(log_likelihood, fits, math.nan)
