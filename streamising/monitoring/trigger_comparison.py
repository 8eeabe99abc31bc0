"""Estimates a trigger from its trials, and tests whether two sets of trials differ."""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.monitoring import tuning
from streamising.monitoring.trials import Trials

Parameter = Literal["delay", "probability"]


class TriggerEstimate(NamedTuple):
    """As in ``Trigger``. The delays are NaN without a response."""

    delay: float
    delay_low: float
    delay_high: float
    probability: float
    trial_count: int
    coincidence_fraction: float
    """The fraction of trials with a response by chance, which ``probability`` excludes."""


class Comparison(NamedTuple):
    before: float
    after: float
    low: float
    high: float
    """With ``low``, an interval for ``after``."""
    evidence: float
    """The log-likelihood ratio of a difference, reduced for serial correlation."""
    case_count: int
    """The trials, or for a delay the responses, from which ``after`` is estimated."""


def estimate_trigger(trials: Trials) -> TriggerEstimate:
    """Subtract the responses that the target's other flips would give, at each lag."""
    count, lags = len(trials.lags), np.sort(trials.lags[np.isfinite(trials.lags)])
    if not len(lags):
        return TriggerEstimate(math.nan, math.nan, math.nan, 0.0, count, 0.0)
    rate = trials.background_counts.sum() / (trials.background_times.sum() or math.inf)
    durations = np.sort(trials.durations)
    ended_counts = np.searchsorted(durations, lags)
    risk_times = np.append(0.0, durations.cumsum())[ended_counts] + lags * (count - ended_counts)
    excess = np.maximum.accumulate(np.arange(1, len(lags) + 1) - rate * risk_times)
    total = max(float(excess[-1]), 0.0)
    indices = np.searchsorted(excess, total * np.array([0.5, 0.05, 0.95])).clip(max=len(lags) - 1)
    delay, low, high = lags[indices].tolist()
    coincidence_fraction = float(rate * durations.sum()) / count
    return TriggerEstimate(delay, low, high, total / count, count, coincidence_fraction)


def _compute_log_likelihoods(counts: Floats, totals: Floats) -> Floats:
    """Return the maximum Bernoulli log likelihood of ``counts`` successes in ``totals``."""
    terms = [part * np.log(np.maximum(part, 1e-9) / totals) for part in (counts, totals - counts)]
    return np.asarray(terms[0] + terms[1])


def _compute_split_gains(flags: Flags) -> Floats:
    """Return the log-likelihood ratio of a change before each flag but the first."""
    counts, sizes = flags.cumsum(dtype=float), np.arange(1.0, len(flags) + 1)
    prefixes = _compute_log_likelihoods(counts, sizes)
    suffixes = _compute_log_likelihoods(counts[-1] - counts[:-1], sizes[-1] - sizes[:-1])
    return np.asarray(prefixes[:-1] + suffixes - prefixes[-1])


def _compute_ranks(values: Floats) -> Floats:
    """Return mid-ranks in (0, 1)."""
    ordered = np.sort(values)
    totals = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return totals / (2 * len(values))


def locate_change(trials: Trials, parameter: Parameter, *, is_increase: bool) -> int:
    """Return the index of the likeliest first trial after a change, or 0 if there is none."""
    is_response = np.isfinite(trials.lags)
    indices = np.flatnonzero(is_response | (parameter == "probability"))
    sizes = np.arange(len(indices) - 1, 0, -1)
    if not len(sizes):
        return 0
    if parameter == "probability":
        fractions = is_response[::-1].cumsum()[-2::-1] / sizes
        gains = _compute_split_gains(is_response) * (
            (fractions > is_response.mean()) == is_increase
        )
    else:
        # The likelihood ratio of a power law for the later ranks, against a uniform distribution.
        ranks = _compute_ranks(trials.lags[indices] * (-1 if is_increase else 1))
        means = np.maximum(-np.log(ranks[::-1]).cumsum()[-2::-1] / sizes, 1.0)
        gains = sizes * (means - 1 - np.log(means))
    return int(indices[1 + gains.argmax()]) if gains.max() > 0 else 0


def _discount_gain(gain: float, values: Floats, block_size: int) -> float:
    """Reduce ``gain`` by the variance of the block means of ``values``, over that of independent
    values. A clear excess is itself an estimate, so it also gives the tail of Student's t.
    """
    block_size = min(block_size, len(values) // tuning.MIN_BLOCK_COUNT)
    if block_size < 2 or not values.var():
        return gain
    means = values[len(values) % block_size :].reshape(-1, block_size).mean(axis=1)
    dispersion, freedom = float(block_size * means.var(ddof=1) / values.var()), len(means) - 1
    if dispersion < 1 + 3 * math.sqrt(2 / freedom):
        return gain / max(dispersion, 1.0)
    return freedom / 2 * math.log1p(2 * gain / dispersion / freedom)


def _compute_evidence(flags: Flags, split: int, values: Floats) -> float:
    counts = np.array([flags[:split].sum(), flags[split:].sum(), flags.sum()], float)
    sizes = np.array([split, len(flags) - split, len(flags)], float)
    gain = float(_compute_log_likelihoods(counts, sizes) @ [1, 1, -1])
    sides = (side for series in (flags.astype(float), values) for side in np.split(series, [split]))
    return min(_discount_gain(gain, side, int(sizes.min())) for side in sides)


def _compute_delay_evidence(before: Floats, after: Floats) -> float:
    """Compare the fractions of lags beyond three pooled quantiles: the median, and the two that
    would separate the sets completely.
    """
    ranks, split = _compute_ranks(np.concatenate([before, after])), len(before)
    cuts = 0.5, split / len(ranks), 1 - split / len(ranks)
    return max(_compute_evidence(ranks > cut, split, ranks) for cut in cuts) - math.log(len(cuts))


def _compute_trimmed_mean(lags: Floats) -> float:
    return float(np.sort(lags)[len(lags) // 4 : len(lags) - len(lags) // 4].mean())


def compare_trials(
    before: Trials, after: Trials, parameter: Parameter, alpha: float
) -> Comparison | None:
    """Return None if the difference is too small to report, or could be due to other flips.

    The interval has the level 1 − ``alpha``.
    """
    if not (len(before.lags) and len(after.lags)):
        return None
    old, new = estimate_trigger(before), estimate_trigger(after)
    z = -NormalDist().inv_cdf(alpha / 2)
    if parameter == "probability":
        change = abs(new.probability - old.probability)
        coincidence_fraction = max(old.coincidence_fraction, new.coincidence_fraction)
        coincidence_change = abs(new.coincidence_fraction - old.coincidence_fraction)
        if change < max(tuning.MIN_PROBABILITY_CHANGE, 2 * coincidence_change) or (
            coincidence_fraction
            > tuning.MAX_COINCIDENCE_FRACTION * max(old.probability, new.probability)
        ):
            return None
        flags = np.isfinite(np.concatenate([before.lags, after.lags]))
        evidence = _compute_evidence(flags, old.trial_count, flags.astype(float))
        interval = _compute_wilson_interval(new.probability, new.trial_count, z)
        return Comparison(old.probability, new.probability, *interval, evidence, new.trial_count)
    if any(
        side.coincidence_fraction >= tuning.MAX_COINCIDENCE_FRACTION * side.probability
        for side in (old, new)
    ):
        return None
    old_lags, new_lags = (side.lags[np.isfinite(side.lags)] for side in (before, after))
    # The median of lags on a coarse tick can jump while their distribution hardly moves.
    means = _compute_trimmed_mean(old_lags), _compute_trimmed_mean(new_lags)
    if any(max(pair) <= tuning.MIN_DELAY_RATIO * min(pair) for pair in (means, (old[0], new[0]))):
        return None
    radius = min(z / (2 * math.sqrt(len(new_lags))), 0.5)
    low, high = np.quantile(new_lags, [0.5 - radius, 0.5 + radius]).tolist()
    interval = min(low, new.delay), max(high, new.delay)
    evidence = _compute_delay_evidence(old_lags, new_lags)
    return Comparison(old.delay, new.delay, *interval, evidence, len(new_lags))


def _compute_wilson_interval(probability: float, count: int, z: float) -> tuple[float, float]:
    centre, total = count * probability + z**2 / 2, count + z**2
    radius = z * math.sqrt(count * probability * (1 - probability) + z**2 / 4)
    return max((centre - radius) / total, 0.0), min((centre + radius) / total, 1.0)
