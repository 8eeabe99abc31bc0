"""The exact test of a change candidate: did a coupling, a field or a clock change, and when?

The evidence for a change is its likelihood ratio, averaged over its time and its size. The prior on
the time sums to one over the whole run, or over one window. The test changes no state.
"""

import math
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np

from streamising.changepoint import tuning
from streamising.changepoint.detector import ChangeCandidate, ChangePrior
from streamising.changepoint.faults import (
    Fault,
    FaultKind,
    build_fault,
    diagnose_fault,
    has_shorter_cycles,
)
from streamising.changepoint.feed_time import convert_to_feed_time
from streamising.changepoint.score_sequence import ScoreSequence
from streamising.changepoint.suffix_statistics import (
    ChangePointGrid,
    ScoreDispersion,
    SuffixStatistics,
)
from streamising.common.arrays import Floats
from streamising.common.pairs import order_pair
from streamising.eventlog.history_cache import HistoryCache
from streamising.eventlog.log import SITE_SHIFT
from streamising.eventlog.segments import iter_segments
from streamising.inference.edge_table import EdgeTable
from streamising.inference.site_models import SiteTable
from streamising.regression.covariate_index import MAX_COVARIATES
from streamising.regression.fit import CLOCK, FIELD
from streamising.screening.detector_kernel import CLOCK_CHANNEL, FIELD_CHANNEL

_SIZE_GRID = np.geomspace(0.05, 3.2, 19)
_SHIFT_GRID = np.concatenate([-_SIZE_GRID[::-1], _SIZE_GRID])


class Outcome(Enum):
    NO_CHANGE = "far below the threshold"
    INCONCLUSIVE = "more data may decide"
    NOT_ROBUST = "failed a robustness check"


class Hypothesis(NamedTuple):
    """That the coupling of two sites has changed, or the field or clock of one."""

    parameter: Literal["coupling", "field", "clock"]
    sites: tuple[int, ...]


@dataclass(frozen=True)
class ChangePoint:
    """A detected change. A change of ``"links"`` rewires one site, and has no values."""

    parameter: Literal["coupling", "field", "clock", "links"]
    sites: tuple[int, ...]
    change_time: float
    before: float = math.nan
    after: float = math.nan
    error: float = math.nan
    """The standard error of ``after``; for a clock, of its log."""


class _ChangeFit(NamedTuple):
    hypothesis: Hypothesis
    margin: float
    """The log evidence minus the threshold."""
    grid_index: int
    gain: float
    """The log-likelihood ratio at the best time and size."""
    shift: float
    error: float
    robust_values: tuple[float, float, float] | None = None
    """If the model does not fit: a coupling before and after, and the latter's standard error."""


@dataclass
class ChangePointTest:
    candidate: ChangeCandidate
    prior: ChangePrior
    sites: SiteTable
    edges: EdgeTable
    histories: HistoryCache
    min_coupling: float
    has_new_partner: Callable[[int, list[int]], bool]
    """Whether a site has recently been coupled to any site but the given neighbours."""

    def __post_init__(self) -> None:
        site, partner, scale, _ = self.candidate
        self._hypothesis = Hypothesis("coupling", order_pair(site, partner))
        if partner in (FIELD_CHANNEL, CLOCK_CHANNEL):
            self._hypothesis = Hypothesis("field" if partner == FIELD_CHANNEL else "clock", (site,))
        flip_count = max(tuning.MIN_TEST_FLIP_COUNT, int(tuning.TEST_SCALE_COUNT * scale))
        tested_sites = self._hypothesis.sites
        fractions = {k: self.histories.choose_fraction(k, flip_count) for k in tested_sites}
        # The detector's scale counts flips of the faster site, and a schedule those of the slower.
        if not self.candidate.is_scheduled:
            site = min(fractions, key=fractions.__getitem__)
        history = self.histories.get_history(fractions[site])
        self._history = history.with_evidence_starts(self.sites.regime_starts)
        self._grid = ChangePointGrid(self._history, site)
        self._statistics: dict[int, SuffixStatistics] = {}

    def run(self) -> ChangePoint | Fault | Outcome:
        hypothesis = self._hypothesis
        self._load_statistics(hypothesis.sites)
        first_fit = self._fit_change(hypothesis)
        if first_fit.margin < 0:
            is_near = first_fit.margin > -tuning.INCONCLUSIVE_MARGIN
            return Outcome.INCONCLUSIVE if is_near else Outcome.NO_CHANGE
        if self.candidate.is_scheduled and isinstance(self._check_robustness(first_fit), Outcome):
            return Outcome.NOT_ROBUST
        alternatives = dict.fromkeys(h for k in hypothesis.sites for h in self._list_hypotheses(k))
        self._load_statistics(site for alternative in alternatives for site in alternative.sites)
        fits = [first_fit, *(self._fit_change(h) for h in alternatives if h != hypothesis)]
        outcome = Outcome.NOT_ROBUST
        for fit in sorted(fits, key=lambda fit: -fit.margin):
            if fit.margin < 0:
                break
            result = self._check_robustness(fit)
            if result is not Outcome.NOT_ROBUST and not self._holds_in_feed_time(fit):
                continue
            if result is Outcome.INCONCLUSIVE:
                outcome = result
            # An undecided better hypothesis defers the others, unless the model that ranks them
            # does not fit.
            elif isinstance(result, _ChangeFit) and (
                outcome is Outcome.NOT_ROBUST or result.robust_values
            ):
                return self._classify_change(result)
        return outcome

    def _holds_in_feed_time(self, fit: _ChangeFit) -> bool:
        """Return whether the change remains when time is counted in events of the other sites.

        If it does not, the whole feed has paused or changed its speed.
        """
        sites = fit.hypothesis.sites
        if len(self.sites.models) - len(sites) < tuning.MIN_CLOCK_SITES:
            return True
        test = copy(self)
        test._history, test._statistics = convert_to_feed_time(self._history, sites), {}
        test._load_statistics(sites)
        other = test._fit_change(fit.hypothesis)
        is_strong = other.margin >= 0 or other.gain >= tuning.FEED_TIME_GAIN_FRACTION * fit.gain
        return is_strong and other.shift * fit.shift > 0

    def _load_statistics(self, targets: Iterable[int]) -> None:
        models, site_lists = self.sites.models, []
        for site in set(targets) - self._statistics.keys():
            tested_sites = self._hypothesis.sites if site in self._hypothesis.sites else ()
            model_sites = list(dict.fromkeys([*models[site].sites, *tested_sites]))
            site_lists.append(model_sites[: MAX_COVARIATES + 1])
        for sites, data in zip(site_lists, iter_segments(self._history, site_lists), strict=True):
            self._statistics[sites[0]] = SuffixStatistics(models[sites[0]], sites, data, self._grid)

    def _list_covariates(self, site: int) -> list[int]:
        return self.sites.list_included_sites(self.sites.models[site].sites[1:])

    def _list_neighbours(self, site: int) -> list[int]:
        return [k for k in self._list_covariates(site) if self.edges.is_edge(site, k)]

    def _list_hypotheses(self, site: int) -> list[Hypothesis]:
        pairs = [Hypothesis("coupling", order_pair(site, k)) for k in self._list_covariates(site)]
        return [Hypothesis("field", (site,)), Hypothesis("clock", (site,)), *pairs]

    def _get_terms(self, hypothesis: Hypothesis) -> list[tuple[SuffixStatistics, int]]:
        """Return the statistics that depend on the tested parameter, and its column in each."""
        parameter, sites = hypothesis
        if parameter != "coupling":
            return [(self._statistics[sites[0]], FIELD if parameter == "field" else CLOCK)]
        ends = [(self._statistics[a], b) for a, b in (sites, sites[::-1])]
        return [(stats, stats.get_column(k)) for stats, k in ends if k in stats.sites]

    def _estimate_pooled_value(self, hypothesis: Hypothesis) -> float:
        terms = self._get_terms(hypothesis)
        weights = [1 / stats.pooled_fit.covariance[k, k] for stats, k in terms]
        return float(np.average([stats.pooled_fit.theta[k] for stats, k in terms], weights=weights))

    def _fit_change(self, hypothesis: Hypothesis) -> _ChangeFit:
        terms, is_coupling = self._get_terms(hypothesis), hypothesis.parameter == "coupling"
        scale = tuning.CLOCK_SHIFT_FACTOR if hypothesis.parameter == "clock" else 1.0
        shifts = _SHIFT_GRID * scale
        size_prior = np.exp(-(np.log(np.abs(_SHIFT_GRID) / tuning.TYPICAL_SHIFT) ** 2))
        size_prior /= size_prior.sum()
        threshold = self.prior.log_thresholds[1 if is_coupling else 2]
        if is_coupling and self.edges.is_edge(*hypothesis.sites):
            vanish, reverse = tuning.VANISH_PROBABILITY, tuning.REVERSE_PROBABILITY
            shifts = np.append(shifts, np.array([-1, -2]) * self._estimate_pooled_value(hypothesis))
            size_prior = np.r_[size_prior * (1 - vanish - reverse), vanish, reverse]
            threshold = self.prior.log_thresholds[0]
        time_prior = np.zeros(len(self._grid.times))
        gains = np.zeros((len(time_prior), len(shifts)))
        for stats, column in terms:
            theta_shifts = np.zeros((len(shifts), len(stats.pooled_fit.theta)))
            theta_shifts[:, column] = shifts
            gains += stats.compute_gains(theta_shifts)
            flip_counts = -np.diff(stats.expected_after, append=0.0)
            probability = self.prior.flip_probabilities[stats.sites[0]]
            time_prior += flip_counts * probability * stats.is_testable / len(terms)
        log_joint = gains + np.log(size_prior) + np.log(np.maximum(time_prior, 1e-300))[:, None]
        log_evidence = float(log_joint.max() + np.log(np.exp(log_joint - log_joint.max()).sum()))
        index = int(gains.max(axis=1).argmax())
        # The grid is too coarse for an estimate, so fit a parabola through its three best points.
        best = min(max(int(gains[index, : len(_SHIFT_GRID)].argmax()), 1), len(_SHIFT_GRID) - 2)
        peak = slice(best - 1, best + 2)
        curvature, slope, _ = np.polyfit(shifts[peak], gains[index, peak], 2)
        shift = float(np.clip(-slope / min(2 * curvature, -1e-9), *shifts[peak][[0, -1]]))
        error, gain = 1 / math.sqrt(max(-2 * curvature, 0.25)), float(gains[index].max())
        return _ChangeFit(hypothesis, log_evidence - threshold, index, gain, shift, error)

    def _measure_dispersion(self, hypothesis: Hypothesis, index: int) -> ScoreDispersion | None:
        scores = []
        for stats, column in self._get_terms(hypothesis):
            if not stats.is_testable[index]:
                continue
            if hypothesis.parameter == "coupling":
                scores.append((stats, *stats.compute_coupling_terms(stats.sites[column - FIELD])))
            else:
                scores.append((stats, *stats.compute_site_terms(column)))
        event_count = len(self._history.times)
        return ScoreDispersion(scores, index, self._grid, event_count) if scores else None

    def _check_robustness(self, fit: _ChangeFit) -> _ChangeFit | Outcome:
        """Return the fit to accept, or the reason not to accept ``fit``."""
        dispersion = self._measure_dispersion(fit.hypothesis, fit.grid_index)
        if not dispersion:
            return Outcome.NOT_ROBUST
        is_coupling, score = fit.hypothesis.parameter == "coupling", dispersion.score
        required_z = math.sqrt(2 * max(fit.gain - fit.margin, 8.0))
        # Where the model fails at most sites, a site that seems to fit does so only by chance.
        fits_model = self.edges.passes_fit_test_so_far and all(
            stats.fits_model(fit.grid_index) for stats, _ in self._get_terms(fit.hypothesis)
        )
        if fits_model and not dispersion.is_inflated:
            model_z = max(required_z, 0.7 * math.sqrt(2 * fit.gain))
            has_passed = dispersion.z >= tuning.ROBUST_Z_FRACTION * model_z
            is_near = fit.margin < tuning.INCONCLUSIVE_MARGIN
        elif self.histories.log.run_end_times[0] > self._history.start_time:
            return Outcome.NOT_ROBUST  # without a fitting model, any two runs would differ
        elif is_coupling:
            targets = [(s, s.sites[k - FIELD]) for s, k in self._get_terms(fit.hypothesis)]
            sequence = ScoreSequence(targets, self._grid, len(self._history.times))
            z, score = sequence.compute_z(), sequence.score
            has_passed, is_near = z >= required_z, z > tuning.NEAR_Z_FRACTION * required_z
            if is_near:
                fit = self._refit_coupling(fit, sequence.split, z)
        else:
            is_sustained = dispersion.has_full_blocks and dispersion.block_z > tuning.SUSTAINED_Z
            has_passed = is_sustained and dispersion.empirical_z >= required_z
            is_near = dispersion.empirical_z > tuning.NEAR_Z_FRACTION * required_z
        min_shift = 2 * self.min_coupling if is_coupling else tuning.MIN_SITE_SHIFT
        if score * fit.shift <= 0 or abs(fit.shift) < min_shift:
            return Outcome.NOT_ROBUST
        return fit if has_passed else Outcome.INCONCLUSIVE if is_near else Outcome.NOT_ROBUST

    def _refit_coupling(self, fit: _ChangeFit, index: int, z: float) -> _ChangeFit:
        """Estimate the change at the grid point ``index``, with errors that agree with ``z``."""
        terms = [(s, k) for s, k in self._get_terms(fit.hypothesis) if s.is_testable[index]]
        estimates, variances = np.stack([s.estimate_around(index, k) for s, k in terms], axis=1)
        before, after = np.average(estimates, axis=0, weights=1 / variances).tolist()
        variances = 1 / (1 / variances).sum(axis=0)
        inflation = max(((after - before) / z) ** 2 / variances.sum(), 1.0)
        values = before, after, math.sqrt(inflation * variances[1])
        return fit._replace(grid_index=index, shift=after - before, robust_values=values)

    def _classify_change(self, fit: _ChangeFit) -> ChangePoint | Fault | Outcome:
        """Decide between a sensor fault, a rewiring and a change of one parameter.

        Several couplings that change together can look like one, or like a field or a clock. So
        the result is inconclusive while the site's other edges look disturbed.
        """
        (parameter, sites), time = fit.hypothesis, float(self._grid.times[fit.grid_index])
        for site in sites:
            neighbours = self._list_neighbours(site)
            kind = self._diagnose_sensor(site, neighbours, fit)
            if kind == "ambiguous":
                if fit.margin < tuning.AMBIGUOUS_MARGIN:
                    return Outcome.INCONCLUSIVE
            elif kind in ("cut loose", "inverted") and self.has_new_partner(site, neighbours):
                return ChangePoint("links", (site,), time)
            elif kind == "chattering" and self._is_ordinary_burst(site, fit.grid_index):
                return Outcome.NOT_ROBUST
            elif kind:
                return build_fault(kind, self._statistics[site], fit.grid_index, time)
        is_coupling = parameter == "coupling"
        required_margin = 0.0 if is_coupling else tuning.SITE_CHANGE_MARGIN
        for site in sites:
            z = self._test_other_edges(site, fit)
            changed_z = z[z > tuning.CHANGED_EDGE_Z]
            if len(z) > 1 and len(changed_z) >= 0.6 * len(z) and changed_z @ changed_z > 8 * len(z):
                return ChangePoint("links", (site,), time)
            if z @ z > len(z) + 2.5 * math.sqrt(2 * len(z)):
                required_margin = tuning.AMBIGUOUS_MARGIN * (1 if is_coupling else 3)
        if fit.margin < required_margin:
            return Outcome.INCONCLUSIVE
        if not is_coupling and self._coincides_with_flip(sites[0], time):
            return Outcome.INCONCLUSIVE
        return self._build_change_point(fit, time)

    def _is_ordinary_burst(self, site: int, index: int) -> bool:
        """Return whether a bursty site has only had a longer series of its usual cycles."""
        if self.edges.passes_fit_test_so_far and self._statistics[site].fits_model(index):
            return False
        return not has_shorter_cycles(self._history, site, float(self._grid.times[index]))

    def _coincides_with_flip(self, site: int, time: float) -> bool:
        """Return whether a site that is no covariate flipped near ``time`` and not since."""
        history = self._history
        tolerance = (history.end_time - time) / 3
        start, end = np.searchsorted(history.times, [time - tolerance, time + tolerance])
        sites = history.codes[start:] >> SITE_SHIFT
        slow_sites = np.setdiff1d(sites[: end - start], sites[end - start :]).tolist()
        return not set(slow_sites) <= set(self.sites.models[site].sites)

    def _diagnose_sensor(
        self, site: int, neighbours: list[int], fit: _ChangeFit
    ) -> FaultKind | Literal["ambiguous"] | None:
        self._load_statistics([site, *neighbours])
        dependents = [self._statistics[k] for k in neighbours if site in self._statistics[k].sites]
        kind = diagnose_fault(self._statistics[site], dependents, fit.grid_index, fit.gain)
        if not (kind and fit.robust_values):
            return kind
        # The diagnosis assumes the model, under which a burst and one broken edge resemble a fault.
        if kind in ("stuck", "chattering"):
            clock_fit = self._fit_change(Hypothesis("clock", (site,)))
            return None if isinstance(self._check_robustness(clock_fit), Outcome) else kind
        z = self._test_other_edges(site, fit)
        return kind if (z > tuning.CHANGED_EDGE_Z).all() else None

    def _build_change_point(self, fit: _ChangeFit, time: float) -> ChangePoint:
        (parameter, sites), index = fit.hypothesis, fit.grid_index
        if fit.robust_values:
            return ChangePoint(parameter, sites, time, *fit.robust_values)
        terms, pooled = self._get_terms(fit.hypothesis), self._estimate_pooled_value(fit.hypothesis)
        fraction = max(float(s.fraction_after[index] * s.is_testable[index]) for s, _ in terms)
        before, after = pooled - fit.shift * fraction / (1 - fraction), pooled + fit.shift
        if parameter == "clock":
            rate = self._statistics[sites[0]].max_rate
            before, after = (rate * math.exp(value - pooled) for value in (before, after))
        error = fit.error / math.sqrt(1 - fraction)
        return ChangePoint(parameter, sites, time, before, after, error)

    def _test_other_edges(self, site: int, fit: _ChangeFit) -> Floats:
        """Return the z of a change at the same time, for each other edge of ``site``."""
        neighbours = [k for k in self._list_neighbours(site) if k not in fit.hypothesis.sites]
        self._load_statistics([site, *neighbours])
        hypotheses = (Hypothesis("coupling", order_pair(site, k)) for k in neighbours)
        dispersions = (self._measure_dispersion(h, fit.grid_index) for h in hypotheses)
        return np.array([d.empirical_z if d.is_inflated else d.z for d in dispersions if d])
