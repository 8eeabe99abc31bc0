"""The change detector's kernel: EWMAs of the increments of the screen's sums and scores."""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.numerics.jit import inline_kernel, inner_kernel
from streamising.screening.accumulators import (
    AREA,
    FLIPS,
    OBSERVED_TIME,
    RESIDUAL,
    SENSITIVITY,
    VARIANCE,
    ShardScores,
    SiteTotals,
)
from streamising.screening.tuning import (
    ALL_PAIRS_INTERVAL,
    ALL_PAIRS_SCALE,
    COUNT_OVERDISPERSION,
    MIN_VARIANCE,
    SCALES,
)

# Rows of ``DetectorState.profile``. OBSERVED_VARIANCE and MODEL_VARIANCE are exponentially weighted
# sums of the squared increments of a site's residual, and of their variances under the model.
# TEST_COUNTDOWN is the number of flips until the site's scheduled tests, or infinite.
MEAN, STATE_VARIANCE, RATE, PAIR_LIMIT, SITE_LIMIT = range(5)
OBSERVED_VARIANCE, MODEL_VARIANCE, TEST_COUNTDOWN, COOLDOWN = range(5, 9)
# Sentinel partner indices for a crossing that concerns a single site.
FIELD_CHANNEL, CLOCK_CHANNEL = -1, -2
# The detector does not use AREA or SENSITIVITY, so those rows of the increments hold the elapsed
# time in flips, and VARIANCE multiplied by the site's overdispersion.
_ELAPSED, _SCALED_VARIANCE = AREA, SENSITIVITY


class DetectorState(NamedTuple):
    """The detector's arrays. Channels are the sites' fields, then their clocks, then ``pairs``."""

    profile: Floats
    baseline_sums: Floats
    """The sites' sums at the last evaluation."""
    pairs: Ints
    """Each pair's two sites, and the index of the link in each direction, or −1."""
    pair_baselines: Floats
    channels: Floats
    """For each scale and channel: an exponentially weighted score, and its variance."""
    recent_sums: Floats
    """The residual and variance of the recent increments, and the flips since they last decayed."""
    new_pair_factor: float
    """Multiplies the limit of a pair that has no channel, because such pairs are numerous."""
    crossings: Floats
    """Each site's strongest crossing: the ratio of z² to its limit, the partner and the scale."""


@inline_kernel
def _get_link_score(totals: SiteTotals, link: int, source: np.uint64, target: np.uint64) -> float:
    spin_offset = totals.known_spins[1, source] - totals.known_spins[0, source]
    return (link >= 0) * (totals.link_scores[link] + spin_offset * totals.level[target])  # type: ignore[no-any-return]


@inner_kernel
def _record_crossing(best: Floats, site: int, ratio: float, partner: int, scale: float) -> None:
    if ratio > best[site, 0] or (ratio == best[site, 0] and partner < best[site, 1]):
        best[site, 0], best[site, 1], best[site, 2] = ratio, partner, scale


@inner_kernel
def _update_overdispersion(profile: Floats, deltas: Floats, site: int) -> float:
    """Add the site's increment, and return its residual's variance over the model's, at least 1.

    A varying clock leaves the mean of a pair's score at zero, but inflates its variance.
    """
    decay = SCALES[-1] / (SCALES[-1] + deltas[_ELAPSED, site])
    observed: float = decay * profile[OBSERVED_VARIANCE, site] + deltas[RESIDUAL, site] ** 2
    expected: float = decay * profile[MODEL_VARIANCE, site] + deltas[VARIANCE, site]
    profile[OBSERVED_VARIANCE, site], profile[MODEL_VARIANCE, site] = observed, expected
    return max(observed / (expected + MIN_VARIANCE), 1.0)


@inner_kernel
def _scan_channels(
    totals: SiteTotals, detector: DetectorState, deltas: Floats, limits: Floats
) -> None:
    profile, _, pairs, pair_baselines, channels, _, _, crossings = detector
    site_count, channel_count = len(crossings), channels.shape[2]
    buffer = np.empty((4, channel_count))
    scores, variances, elapsed, limit = buffer[0], buffer[1], buffer[2], buffer[3]
    for site in range(site_count):
        clock = np.uint64(site_count + site)
        expected = deltas[OBSERVED_TIME, site] * profile[RATE, site]
        scores[site], variances[site] = deltas[RESIDUAL, site], deltas[VARIANCE, site]
        scores[clock] = deltas[FLIPS, site] - expected
        variances[clock] = COUNT_OVERDISPERSION / 3 * (2 * expected + deltas[FLIPS, site])
        elapsed[site] = elapsed[clock] = deltas[_ELAPSED, site]
        limit[site] = limit[clock] = limits[1, site]
    for pair in range(len(pairs)):
        a, b = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
        channel = np.uint64(2 * site_count + pair)
        total = _get_link_score(totals, pairs[pair, 2], a, b)
        total += _get_link_score(totals, pairs[pair, 3], b, a)
        centring = profile[MEAN, a] * deltas[RESIDUAL, b] + profile[MEAN, b] * deltas[RESIDUAL, a]
        scores[channel], pair_baselines[pair] = total - pair_baselines[pair] - centring, total
        variances[channel] = profile[STATE_VARIANCE, a] * deltas[_SCALED_VARIANCE, b]
        variances[channel] += profile[STATE_VARIANCE, b] * deltas[_SCALED_VARIANCE, a]
        elapsed[channel] = max(deltas[_ELAPSED, a], deltas[_ELAPSED, b])
        limit[channel] = max(limits[0, a], limits[0, b])
    for k in range(len(SCALES)):
        ewma, ewma_variance, scale, crossing_count = channels[k, 0], channels[k, 1], SCALES[k], 0
        for c in range(channel_count):
            decay = scale / (scale + elapsed[c])
            score = ewma[c] = decay * ewma[c] + scores[c]
            variance = ewma_variance[c] = decay * decay * ewma_variance[c] + variances[c]
            crossing_count += score * score > limit[c] * (variance + MIN_VARIANCE)
        for c in range(channel_count if crossing_count else 0):
            ratio = ewma[c] * ewma[c] / (limit[c] * (ewma_variance[c] + MIN_VARIANCE))
            if c < 2 * site_count:
                partner = FIELD_CHANNEL - c // site_count
                _record_crossing(crossings, c % site_count, ratio, partner, scale)
            else:
                row = c - 2 * site_count
                _record_crossing(crossings, pairs[row, 0], ratio, pairs[row, 1], scale)


@inner_kernel
def _scan_all_pairs(
    totals: SiteTotals, shard: ShardScores, detector: DetectorState, limits: Floats
) -> None:
    """A pair above its limit has one direction above half of it, so few rows need a second pass."""
    profile, _, _, _, _, recent, new_pair_factor, crossings = detector
    (_, patch_targets, transposes), scores, baseline = shard
    level, site_count, side, scale = totals.level, len(crossings), scores.shape[1], ALL_PAIRS_SCALE
    buffer = np.empty((3, site_count), np.float32)
    decay, residual, cutoff = buffer[0], buffer[1], buffer[2]
    for k in range(site_count):
        decay[k] = scale / (scale + recent[2, k])
        residual[k] = recent[0, k] = decay[k] * recent[0, k]
        recent[1, k], recent[2, k] = decay[k] * decay[k] * recent[1, k], 0.0
        cutoff[k] = limits[0, k] * new_pair_factor / 2 * (recent[1, k] + MIN_VARIANCE)
    hit_counts = np.zeros((len(baseline), side), np.int32)
    known_spins, spin_offsets = totals.known_spins, np.empty(site_count)
    for k in range(site_count):
        spin_offsets[k] = known_spins[1, k] - known_spins[0, k]
    for patch in range(len(baseline)):
        top, left = patch_targets[transposes[patch]] * side, patch_targets[patch] * side
        for row in range(min(side, site_count - top)):
            source, hit_count = top + row, np.int32(0)
            spin_offset, mean = np.float32(spin_offsets[source]), np.float32(profile[MEAN, source])
            state_variance = np.float32(profile[STATE_VARIANCE, source])
            score_row, baseline_row = scores[patch, row], baseline[patch, row]
            for k in range(np.uint64(max(min(side, site_count - left), 0))):
                target = np.uint64(left) + k
                total = score_row[k] + spin_offset * level[target]
                increment = decay[target] * (total - baseline_row[k])
                baseline_row[k] = total - increment
                increment -= mean * residual[target]
                is_hit = increment * increment > state_variance * cutoff[target]
                hit_count = np.int32(hit_count + (is_hit & (target != np.uint64(source))))
            hit_counts[patch, row] = hit_count
    for patch in range(len(baseline)):
        transpose = transposes[patch]
        top, left = patch_targets[transpose] * side, patch_targets[patch] * side
        for row in range(min(side, site_count - top)):
            for column in range(min(side, site_count - left) * (hit_counts[patch, row] > 0)):
                a, b = np.uint64(top + row), np.uint64(left + column)
                index = np.uint64(patch), np.uint64(row), np.uint64(column)
                score = scores[index] + spin_offsets[a] * level[b] - baseline[index]
                score -= profile[MEAN, a] * recent[0, b]
                if score * score > profile[STATE_VARIANCE, a] * cutoff[b] and a != b:
                    reverse = scores[transpose, column, row] + spin_offsets[b] * level[a]
                    reverse -= baseline[transpose, column, row]
                    score += reverse - profile[MEAN, b] * recent[0, a]
                    variance = profile[STATE_VARIANCE, a] * recent[1, b]
                    variance += profile[STATE_VARIANCE, b] * recent[1, a]
                    limit = max(limits[0, a], limits[0, b]) * new_pair_factor
                    ratio = score * score / (limit * (variance + MIN_VARIANCE))
                    first, second = min(top + row, left + column), max(top + row, left + column)
                    _record_crossing(crossings, first, ratio, second, scale)


@inner_kernel
def evaluate_detector(totals: SiteTotals, shard: ShardScores, detector: DetectorState) -> bool:
    """Process the increments since the last evaluation. Return whether any test is due."""
    profile, baseline_sums, _, _, channels, recent_sums, _, crossings = detector
    site_count, total_elapsed = len(crossings), 0.0
    deltas, limits = np.empty((len(baseline_sums), site_count)), np.empty((2, site_count))
    for row in range(len(baseline_sums)):
        for k in range(site_count):
            total = totals.sums[row, k] + (row == RESIDUAL) * totals.level[k]
            deltas[row, k], baseline_sums[row, k] = total - baseline_sums[row, k], total
    for k in range(site_count):
        deltas[_ELAPSED, k] = max(deltas[FLIPS, k], deltas[OBSERVED_TIME, k] * profile[RATE, k])
        profile[COOLDOWN, k] -= deltas[_ELAPSED, k]
        profile[TEST_COUNTDOWN, k] -= deltas[FLIPS, k]
        for row in range(2):
            limits[row, k] = profile[PAIR_LIMIT + row, k] if profile[COOLDOWN, k] < 0 else math.inf
        crossings[k, 0] = 1.0
        overdispersion = _update_overdispersion(profile, deltas, k)
        deltas[_SCALED_VARIANCE, k] = overdispersion * deltas[VARIANCE, k]
        recent_sums[0, k] += deltas[RESIDUAL, k]
        recent_sums[1, k] += deltas[_SCALED_VARIANCE, k]
        recent_sums[2, k] += deltas[_ELAPSED, k]
        total_elapsed += recent_sums[2, k]
    if channels.size:  # only the first shard has channels
        _scan_channels(totals, detector, deltas, limits)
    if total_elapsed >= ALL_PAIRS_INTERVAL * site_count:
        _scan_all_pairs(totals, shard, detector, limits)
    is_due = False
    for k in range(site_count):
        is_due |= (crossings[k, 0] > 1) | (profile[TEST_COUNTDOWN, k] < 0)
    return is_due
