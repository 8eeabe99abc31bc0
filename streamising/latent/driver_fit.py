"""The EM fit of several sites' regressions, with a hidden driver as one more covariate of each."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.latent.bursts import estimate_clock_factors
from streamising.latent.group_events import Cells, GroupEvents
from streamising.latent.smoother import Posterior, smooth_driver
from streamising.latent.tuning import MAX_ITERATIONS, TOLERANCE
from streamising.numerics.jit import kernel
from streamising.numerics.ragged import compute_offsets
from streamising.regression import fit
from streamising.regression.fit import CLOCK, FIELD, RateLink
from streamising.regression.site_model import LINKS, RATE_LINKS
from streamising.regression.tables import DWELL, FLIPS, CountTable


@kernel
def _add_rates(rates: Floats, cells: Cells, total_rates: Floats, event_rates: Floats) -> None:
    """Add one site's ``rates``, which are by hidden state and cell, to those of the intervals."""
    for state in range(len(rates)):
        for k in range(len(cells.indices)):
            total_rates[state, k] += rates[state, np.uint64(cells.indices[k])]
        for k in cells.flips:
            event_rates[state, k] = rates[state, cells.indices[k]]


@kernel
def _sum_by_cell(cells: Cells, dwells: Floats, flips: Floats) -> Floats:
    """Return the counts of a table, from ``dwells`` and ``flips`` by hidden state and interval."""
    size = len(cells.configs)
    counts, sums = np.zeros((len(dwells) * size, 3)), np.zeros((len(dwells), size + 1))
    for k in range(len(cells.indices)):
        for state in range(len(dwells)):
            sums[state, np.uint64(cells.indices[k])] += dwells[state, k]
    for state in range(len(dwells)):
        for cell in range(size):
            counts[state * size + cell, DWELL] = sums[state, cell]
        for k in cells.flips:
            counts[state * size + cells.indices[k], FLIPS] += flips[state, k]
    return counts


class Regression:
    """A site's flips given its covariates, and then the driver; or the driver's own flips.

    Unlike that of ``fit.fit_model``, the clock in ``theta`` is absolute.
    """

    def __init__(
        self, events: GroupEvents, target: int | None, covariates: Sequence[int], link: RateLink
    ) -> None:
        self.covariates, self.link = list(covariates), link
        self.cells = events.build_cells(target, covariates)
        self.clock_factors = events.clock_factors.get(target)
        self._configs = self._build_configs([0, 1 if target is None else 2 << len(covariates)])

    @property
    def exposure_factors(self) -> Floats:
        """The clock factor of each interval, or 0 where the interval is no evidence."""
        is_evidence = self.cells.indices < len(self.cells.configs)
        return np.where(is_evidence, 1.0 if self.clock_factors is None else self.clock_factors, 0.0)

    def with_masks(self, masks: list[int]) -> "Regression":
        """Return a copy in which hidden state k inverts the bits ``masks[k]`` of each cell."""
        result = copy(self)
        result._configs = self._build_configs(masks)
        return result

    def _build_configs(self, masks: list[int]) -> Ints:
        """Return a row of configurations for each hidden state."""
        return np.array([self.cells.configs ^ mask for mask in masks])

    def compute_rates(self, theta: Floats) -> Floats:
        """Return a row for each hidden state, with a final 0 for the unused intervals."""
        clock = math.exp(min(max(theta[CLOCK], -200.0), 200.0))
        rates = fit.compute_rates(self._configs.ravel(), theta, self.link.sharpness, clock)[0]
        padded = np.zeros((len(self._configs), len(self.cells.configs) + 1))
        padded[:, :-1] = rates.reshape(self._configs.shape)
        return padded

    def maximize(self, theta: Floats, dwells: Floats, flips: Floats, fixed: int = 0) -> fit.Fit:
        """Fit expected counts, which are by hidden state and interval."""
        dwells = dwells if self.clock_factors is None else dwells * self.clock_factors
        table = CountTable(self._configs.ravel(), _sum_by_cell(self.cells, dwells, flips))
        totals, start = fit.compute_totals(table), theta.copy()
        log_mean_rate = math.log(max(totals.flips, 1e-9) / max(totals.dwell, 1e-100))
        start[CLOCK] -= log_mean_rate
        result = fit.fit_model(table, start, self.link, fixed)
        result.theta[CLOCK] += log_mean_rate
        return result


@dataclass
class DriverFit:
    log_likelihood: float
    fits: dict[int | None, fit.Fit]
    """By site, and for the driver ``None``. The covariances take the driver's path as known."""
    mean_dwell: float
    """Of the driver."""

    def get_driver_coupling(self, site: int) -> float:
        return float(self.fits[site].theta[-1])


@dataclass
class DriverModel:
    events: GroupEvents
    regressions: Mapping[int | None, Regression]

    def _sum_rates(self, thetas: Mapping[int | None, Floats], count: int) -> tuple[Floats, Floats]:
        """Return, for ``count`` hidden states, the rate of any flip and that of each actual one."""
        shape = count, len(self.events.durations)
        total_rates, event_rates = np.zeros(shape), np.ones(shape)
        for site, regression in self.regressions.items():
            if site is not None:
                rates, factors = regression.compute_rates(thetas[site]), regression.clock_factors
                sums = total_rates if factors is None else np.zeros(shape)
                _add_rates(rates, regression.cells, sums, event_rates)
                if factors is not None:
                    total_rates += sums * factors
        return total_rates, event_rates

    def _infer_driver(self, thetas: Mapping[int | None, Floats]) -> Posterior:
        driver, rates = self.regressions[None], self._sum_rates(thetas, 2)
        exit_rates = driver.compute_rates(thetas[None]).take(driver.cells.indices, axis=1)
        return Posterior(*smooth_driver(self.events.durations, exit_rates, *rates))

    def _update(self, thetas: Mapping[int | None, Floats]) -> DriverFit:
        """Make one EM step. The log likelihood is that before the step."""
        return self._maximize(self._infer_driver(thetas), thetas)

    def choose_link(self, thetas: Mapping[int | None, Floats], min_gain: float) -> "DriverModel":
        """Return the model with one rate link for all sites, if that gains ``min_gain``.

        A site's own link was chosen without the driver, whose effect flattens the rates.
        """
        posterior = self._infer_driver(thetas)

        def compute_objective(model: DriverModel) -> float:
            fits = model._maximize(posterior, thetas).fits.values()
            return sum(item.log_likelihood for item in fits) - min_gain * (model is not self)

        models = [self]
        for name in RATE_LINKS:
            regressions = {site: copy(item) for site, item in self.regressions.items()}
            for site in regressions.keys() - {None}:
                regressions[site].link = LINKS[name]
            models.append(DriverModel(self.events, regressions))
        return max(models, key=compute_objective)

    def _maximize(self, posterior: Posterior, thetas: Mapping[int | None, Floats]) -> DriverFit:
        fits = {}
        for site, regression in self.regressions.items():
            flips = posterior.exits if site is None else posterior.end_probabilities
            fits[site] = regression.maximize(thetas[site], posterior.dwells, flips)
        mean_dwell = float(posterior.dwells.sum() / max(posterior.exits.sum(), 1e-9))
        return DriverFit(posterior.log_likelihood, fits, mean_dwell)

    def fit_without_driver(self) -> DriverFit:
        halves, fits = np.full((2, len(self.events.durations)), 0.5), dict[int | None, fit.Fit]()
        dwells = halves * self.events.durations
        for site, regression in self.regressions.items():
            if site is not None:
                theta = np.zeros(FIELD + len(regression.covariates) + 2)
                flip_count = len(regression.cells.flips)
                theta[CLOCK] = math.log((flip_count + 1) / self.events.total_duration)
                driver_bit = len(theta) - FIELD - 1
                fits[site] = regression.maximize(theta, dwells, halves, driver_bit)
        thetas = {site: item.theta for site, item in fits.items()}
        thetas[None] = np.zeros(FIELD + len(self.regressions[None].covariates) + 1)
        return DriverFit(self._infer_driver(thetas).log_likelihood, fits, math.inf)

    def add_bursts(self, direct: DriverFit) -> bool:
        """Give clock factors to the sites whose flips are bursty under the ``direct`` links.

        Return whether there are any.
        """
        for site in direct.fits:
            regression = self.regressions[site]
            rates = regression.compute_rates(direct.fits[site].theta)[0, regression.cells.indices]
            factors = estimate_clock_factors(self.events.durations, rates, regression.cells.flips)
            if factors is not None:
                regression.clock_factors = self.events.clock_factors[site] = factors
        return bool(self.events.clock_factors)

    def run_em(self, start: Mapping[int | None, Floats], minimum: float) -> DriverFit:
        """Run EM, accelerated by squared extrapolation (SQUAREM).

        It stops early if the log likelihood is unlikely to reach ``minimum``.
        """
        sites = list(start)
        offsets = compute_offsets(np.array([len(start[site]) for site in sites])).tolist()
        parts = dict(zip(sites, map(slice, offsets, offsets[1:]), strict=True))

        def update(theta: Floats) -> tuple[DriverFit, Floats]:
            result = self._update({site: theta[part] for site, part in parts.items()})
            return result, np.concatenate([result.fits[site].theta for site in sites])

        theta, max_step = np.concatenate([start[site] for site in sites]), 4.0
        best, once = update(theta)
        for _ in range(MAX_ITERATIONS):
            previous, (best, twice) = best.log_likelihood, update(once)
            change, curvature = once - theta, twice - 2 * once + theta
            ratio = math.sqrt(change @ change / (curvature @ curvature + 1e-300))
            step = min(max(ratio, 1.0), max_step)
            trial_theta = theta + 2 * step * change + step**2 * curvature
            trial, after_trial = update(trial_theta)
            if trial.log_likelihood >= best.log_likelihood:
                best, theta, once, max_step = trial, trial_theta, after_trial, 4 * step
                deficit = minimum - best.log_likelihood
                if best.log_likelihood - previous < max(TOLERANCE, deficit / MAX_ITERATIONS):
                    break
            else:
                theta, once, max_step = once, twice, max(step / 4, 1.0)
        return best
