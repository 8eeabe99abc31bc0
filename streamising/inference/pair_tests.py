"""The likelihood-ratio test of a pair's coupling, and its robustness checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamising.common.pairs import Pair
from streamising.eventlog.history_cache import (
    HistoryCache,
    compute_history_fraction,
    group_by_fraction,
)
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import read_segments
from streamising.inference import tuning
from streamising.inference.pair_test_batch import (
    BlockStatistics,
    DirectedPair,
    DirectedTestStatistics,
    ModelsBySite,
    PairTestBatch,
)
from streamising.numerics.threads import run_parallel
from streamising.regression.covariate_index import MAX_COVARIATES
from streamising.regression.seasonality.adjusted_coupling import (
    TargetSegments,
    iter_adjusted_couplings,
)
from streamising.regression.seasonality.controls import needs_seasonal_control
from streamising.regression.site_model import SiteModel
from streamising.regression.tuning import COUPLING_RIDGE, STRATUM_FLIPS

_ActiveSets = dict[DirectedPair, tuple[int, ...]]
_EMPTY_STATISTICS = DirectedTestStatistics._make([0.0] * len(DirectedTestStatistics._fields))


class Scored:
    """Derives a coupling's posterior from its score and information."""

    score: float
    information: float

    @property
    def coupling(self) -> float:
        return self.score / (self.information + COUPLING_RIDGE)

    @property
    def error(self) -> float:
        return 1 / math.sqrt(self.information + COUPLING_RIDGE)

    @property
    def z(self) -> float:
        return abs(self.score) * self.error


@dataclass(frozen=True)
class PairTestResult(Scored):
    score: float
    information: float
    usable_flips: tuple[int, int]
    polled: tuple[bool, bool]
    robust_z: float = 0.0
    """The smallest z of the robustness checks, each with its slack."""
    fits_model: bool = True
    inflation: float = 1.0
    """The empirical variance of the score, divided by the model's."""
    drift: float = 0.0
    """The change in the coupling under stratification, or 0 if it is not significant."""
    by_day: tuple[float, float] | None = None
    """The seasonally adjusted coupling and its error, if it differs significantly."""

    @property
    def selection_z(self) -> float:
        """The z that decides whether the pair is in the active sets.

        A site that is constant through most strata of the other leaves the robustness checks no
        power. If the busier site fits the model with that covariate, the model's z is valid.
        """
        fewer, more = sorted(self.usable_flips)
        has_slow_site = more >= max(tuning.FIT_TEST_FLIP_COUNT, STRATUM_FLIPS * fewer)
        return self.z if self.fits_model and has_slow_site else self.robust_z

    @property
    def confirming_z(self) -> float:
        """``robust_z``, without the fraction of the slack that too few flips cannot justify."""
        flip_count = min(filter(None, self.usable_flips), default=0)
        missing_fraction = max(0.0, 1 - flip_count / tuning.FIT_TEST_FLIP_COUNT)
        return self.robust_z - self.fits_model * missing_fraction * tuning.BLOCK_Z_SLACK


def _apply_robustness_checks(
    result: PairTestResult, directions: list[DirectedTestStatistics], blocks: BlockStatistics
) -> PairTestResult:
    is_dwell_only, fits_model = False, True
    variance = excess_deviation = score_at_fit = information = 0.0
    for direction in directions:
        is_dwell_only |= bool(direction.is_dwell_only)
        passes_fit_test = direction.lack_of_fit_z < tuning.MAX_LACK_OF_FIT_Z
        fits_model &= not direction.is_dwell_only and passes_fit_test
        variance += direction.variance
        excess_deviation += math.sqrt(direction.excess_variance)
        score_at_fit += direction.score_at_fit
        information += direction.information_at_fit
    score = math.copysign(1, result.score) * blocks.score
    if score <= 0 or variance <= 0:
        return replace(result, fits_model=fits_model, drift=-result.coupling)
    block_z = min(blocks.block_z, blocks.period_z / tuning.PERIOD_Z_FRACTION)
    if fits_model:
        stratified_z = score / math.sqrt(variance)
        z = min(stratified_z + tuning.STRATIFIED_Z_SLACK, block_z + tuning.BLOCK_Z_SLACK)
        inflation = 1.0
    else:
        # The overdispersion of the two directions may be perfectly correlated.
        z = min(score / math.sqrt(variance + excess_deviation**2), block_z)
        inflation = max(1.0, blocks.unstratified_variance / (result.information + COUPLING_RIDGE))
        if is_dwell_only:
            z = min(z, result.z / math.sqrt(inflation))

    information += COUPLING_RIDGE
    drift = score_at_fit / information if score_at_fit**2 > 4 * information else 0.0
    max_drift = max(abs(result.coupling), tuning.MIN_DRIFT_LIMIT)
    drift = max(-max_drift, min(max_drift, drift))
    return replace(result, robust_z=z, fits_model=fits_model, inflation=inflation, drift=drift)


def _apply_seasonality_check(
    result: PairTestResult, active_sets: _ActiveSets, history: EventHistory
) -> PairTestResult:
    targets = [
        TargetSegments(read_segments(history, sites), sites.index(source), len(sites))
        for (_, source), sites in active_sets.items()
    ]
    z, fits_model, by_day = result.robust_z, result.fits_model, result.by_day
    for adjusted_z, coupling, error in iter_adjusted_couplings(targets, history):
        z = min(z, math.copysign(1, result.score) * adjusted_z)
        if abs(coupling - (by_day[0] if by_day else result.coupling)) > 2 * error:
            fits_model, by_day = False, (coupling, error)
        if z < tuning.MIN_SEASONALITY_CHECK_Z:
            break
    return replace(result, robust_z=z, fits_model=fits_model, by_day=by_day)


def _build_active_sets(pairs: list[Pair], models: ModelsBySite) -> _ActiveSets:
    """Add the source to each target's active set. Omit a direction whose set is full."""
    active_sets: _ActiveSets = {}
    for a, b in pairs:
        for target, source in ((a, b), (b, a)):
            sites = models[target].sites
            if source in sites:
                active_sets[target, source] = tuple(sites)
            elif len(sites) <= MAX_COVARIATES:
                active_sets[target, source] = *sites, source
    return active_sets


def run_pair_test_batch(
    pairs: list[Pair],
    models: ModelsBySite,
    history: EventHistory,
    history_fraction: float,
    min_z: float,
) -> dict[Pair, PairTestResult]:
    """Test ``pairs`` on ``history``, which is ``history_fraction`` of the retained events."""
    if not (active_sets := _build_active_sets(pairs, models)):
        return dict.fromkeys(pairs, PairTestResult(0.0, 0.0, (0, 0), (False, False)))
    batch = PairTestBatch(active_sets, models, history)
    statistics, results, checked_pairs = batch.statistics, {}, {}
    for a, b in pairs:
        at_a, at_b = (statistics.get(key, _EMPTY_STATISTICS) for key in ((a, b), (b, a)))
        results[a, b] = result = PairTestResult(
            at_a.score + at_b.score,
            at_a.information + at_b.information,
            (round(at_a.flip_count / history_fraction), round(at_b.flip_count / history_fraction)),
            (bool(at_a.is_polled), bool(at_b.is_polled)),
        )
        if result.information and result.z >= min_z:
            keys = [(a, b)] * bool(at_a.information) + [(b, a)] * bool(at_b.information)
            checked_pairs[a, b] = keys
    block_statistics = batch.compute_block_statistics(list(checked_pairs.values()))
    for (pair, keys), blocks in zip(checked_pairs.items(), block_statistics, strict=True):
        directions = [statistics[key] for key in keys]
        results[pair] = _apply_robustness_checks(results[pair], directions, blocks)

    def check_seasonality(pair: Pair) -> None:
        pair_sets = {key: active_sets[key] for key in checked_pairs[pair]}
        results[pair] = _apply_seasonality_check(results[pair], pair_sets, history)

    if history.calendar:
        seasonal_pairs = [
            pair
            for pair, keys in checked_pairs.items()
            if results[pair].robust_z > tuning.MIN_SEASONALITY_CHECK_Z
            and any(needs_seasonal_control(history, target) for target, _ in keys)
        ]
        run_parallel(check_seasonality, seasonal_pairs)
    return results


def run_pair_tests(
    pairs: Sequence[Pair], models: Sequence[SiteModel], histories: HistoryCache, min_z: float
) -> dict[Pair, PairTestResult]:
    """Test each pair given the active sets. Robustness checks are skipped below ``min_z``."""
    flip_counts, results = histories.log.flip_counts.tolist(), {}
    fractions = [
        compute_history_fraction(tuning.PAIR_TEST_FLIP_COUNT, min(flip_counts[a], flip_counts[b]))
        for a, b in pairs
    ]
    for fraction, group in group_by_fraction(zip(pairs, fractions, strict=True)).items():
        costs = histories.get_history(fraction).event_counts[np.array(group)].sum(axis=1)
        job = partial(_test_model_pairs, fraction=fraction, min_z=min_z)
        model_pairs = [(models[a], models[b]) for a, b in group]
        for batch_results in histories.run_batches(job, fraction, model_pairs, costs):
            results.update(batch_results)
    return results


def _test_model_pairs(
    history: EventHistory, pairs: list[tuple[SiteModel, SiteModel]], fraction: float, min_z: float
) -> dict[Pair, PairTestResult]:
    models = {model.sites[0]: model for pair in pairs for model in pair}
    site_pairs = [(a.sites[0], b.sites[0]) for a, b in pairs]
    return run_pair_test_batch(site_pairs, models, history, fraction, min_z)
