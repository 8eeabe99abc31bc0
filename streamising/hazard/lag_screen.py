"""Proposes sources for a transition, from cross-correlograms on a logarithmic grid of lags."""

import math

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints, Singles
from streamising.hazard.lag_pairs import sort_indices
from streamising.hazard.poisson import compute_contrast
from streamising.hazard.risk_set import RiskSet, build_risk_set
from streamising.hazard.streams import Streams, skip_earlier
from streamising.hazard.transitions import Transitions
from streamising.hazard.tuning import (
    FLANK_FACTOR,
    MAX_PROPOSALS,
    MIN_SCREEN_SCORE,
    MODIFIER_COST,
    SCREEN_DEPTH,
    SHARP_LOG_RATIO,
)
from streamising.numerics.jit import inner_kernel, kernel
from streamising.numerics.ragged import Ragged
from streamising.numerics.references import to_reference

# Columns of a proposal: a source transition, and its best window of lags. Unused rows are zero.
SOURCE, SCORE, LOW, HIGH, IS_DEFICIT = range(5)
# Four lists of excesses and deficits: against the other sources' lags; against uniform lags; those
# that a stronger window at far longer lags, such as that of shared activity, would hide; and sharp
# peaks, which can have few pairs and would lose their rank to shared activity.
_LIST_SIZE = MAX_PROPOSALS * 3 // 2
PROPOSALS_SHAPE = 4 * _LIST_SIZE, IS_DEFICIT + 1

# Two bins an octave, read from a float's exponent and first mantissa bit. The unit of the lags is
# the target's mean dwell time, and the first bin reaches down to zero.
_BIN_COUNT, _FIRST_BIN = 72, 2 * (1023 - 28)
_EDGES = np.append(0.0, ((_FIRST_BIN + np.arange(1, _BIN_COUNT + 1)) << 51).view(np.float64))
_FLANK_BINS, _WINDOW_WIDTHS = 2 * int(math.log2(FLANK_FACTOR)), (1, 2, 4, _BIN_COUNT)
_PEAK_BINS = _FLANK_BINS // 2
# The pairs that a source needs to be scored at all, and to be scored against the other sources.
_MIN_PAIR_COUNT, _MIN_SHARED_COUNT = 4, 200


@inner_kernel
def _get_bin(lag: float) -> int:
    return min(max((int(np.float64(lag).view(np.int64)) >> 51) - _FIRST_BIN, 0), _BIN_COUNT - 1)


@inner_kernel
def _offer(proposals: Floats, known: Floats, source: int, window: tuple[float, int, int]) -> None:
    """Replace the weakest of its sign in a list, if this proposal is stronger and is not ``known``.

    An excess at far longer lags than the known one is a second peak.
    """
    (score, low, high), weakest = window, 0
    rows = proposals[:MAX_PROPOSALS] if score > 0 else proposals[MAX_PROPOSALS:_LIST_SIZE]
    for k in range(len(known)):
        is_same = known[k, SOURCE] == source and known[k, IS_DEFICIT] == (score < 0)
        is_near = score < 0 or _EDGES[high] < FLANK_FACTOR / 2 * known[k, HIGH]
        if known[k, SCORE] and is_same and is_near:
            return
    for k in range(len(rows)):
        weakest = k if rows[k, SCORE] < rows[weakest, SCORE] else weakest
    if abs(score) > rows[weakest, SCORE]:
        row = rows[weakest]
        row[SOURCE], row[SCORE], row[IS_DEFICIT] = source, abs(score), score < 0
        row[LOW], row[HIGH] = _EDGES[low], _EDGES[high]


@inner_kernel
def _score_source(
    counts: Floats,
    masses: Floats,
    first: int,
    flip_count: float,
    min_score: float,
    source: int,
    known: Floats,
    rows: Floats,
    other_lists: Floats,
) -> None:
    """Offer the windows furthest above and below their flanks. Both sums are cumulative, and
    no pair is in a bin before ``first``.

    The pairs of one flip are not independent, so a window counts as at most ``flip_count`` pairs.
    """
    excess, deficit = (min_score, 0, 0), (-min_score, 0, 0)
    for high in range(max(first - _FLANK_BINS, 1), len(masses) - 1):
        end = min(high + _FLANK_BINS, len(masses) - 1)
        # With few pairs, a deficit cannot be significant, and an excess needs pairs in the window.
        is_sparse = counts[end] < 4 * min_score and counts[high] == counts[high - 1]
        if is_sparse or counts[end] < _MIN_PAIR_COUNT or masses[end] <= masses[high]:
            continue
        # Empty flanks would cap the score of a sharp peak, so they widen until they give a rate.
        while end + 1 < len(masses) and counts[end] - counts[high] < _MIN_PAIR_COUNT:
            end += 1
        scale = 1 / masses[end]
        for width in _WINDOW_WIDTHS:
            low = max(high - width, 0)
            count, fraction = counts[high] - counts[low], (masses[high] - masses[low]) * scale
            difference = count - fraction * counts[end]
            # The chi-square statistic bounds the log likelihood ratio, and needs no logarithm.
            best = excess[0] if difference > 0 else -deficit[0]
            if difference**2 > max(best * counts[end] * fraction * (1 - fraction), 4.0):
                score = compute_contrast(count, fraction, counts[end] - count, 1 - fraction)
                if score < deficit[0]:  # a steady decline is no deficit
                    later = counts[end] - counts[high], masses[end] - masses[high]
                    score = max(score, 2 * compute_contrast(count, fraction / scale, *later))
                score *= min(flip_count / max(count, count - difference), 1.0)
                old = excess if difference > 0 else deficit
                if score * difference > old[0] * difference:
                    is_peak = old[2] and high > old[2] + _PEAK_BINS and len(other_lists)
                    if is_peak and abs(old[0]) > MODIFIER_COST:
                        _offer(other_lists, known, source, old)
                    excess = (score, low, high) if difference > 0 else excess
                    deficit = deficit if difference > 0 else (score, low, high)
    is_sharp = excess[0] > SHARP_LOG_RATIO * (counts[excess[2]] - counts[excess[1]])
    if excess[2]:
        _offer(
            other_lists[_LIST_SIZE:] if is_sharp and len(other_lists) else rows,
            known,
            source,
            excess,
        )
    if deficit[2]:
        _offer(rows, known, source, deficit)


@inner_kernel
def _count_lags(
    flips: Floats,
    max_lag: float,
    times: Floats,
    transitions: Codes,
    scale: float,
    row_of: Codes,
    table: Singles,
) -> tuple[Codes, Floats]:
    """Fill one row of ``table`` for each source that precedes a flip.

    ``flips`` has rows of time, weight and longest lag. Return the source of each row, and the
    cumulative range of lags that was read, up to the last bin that has any.
    """
    sources, row_count, end = np.empty(len(table), np.int32), 0, 0
    reach_weights, masses = np.zeros(_BIN_COUNT), np.zeros(_BIN_COUNT + 1)
    for flip in range(len(flips)):
        time, weight, reach = flips[flip, 0], flips[flip, 1], min(flips[flip, 2], max_lag)
        end = skip_earlier(times, end, len(times), time)
        if end > SCREEN_DEPTH:
            reach = min(reach, time - times[end - SCREEN_DEPTH])
        for k in range(end - 1, -1, -1):
            lag, source = time - times[np.uint64(k)], np.uint32(transitions[np.uint64(k)])
            if lag >= reach:
                break
            if row_of[source] < 0:
                row_of[source], sources[row_count] = row_count, source
                for column in range(_BIN_COUNT + 1):
                    table[row_count, column] = 0.0
                row_count += 1
            row = np.uint32(row_of[source])
            table[row, np.uint32(_get_bin(lag * scale))] += weight
            table[row, _BIN_COUNT] += weight
        column = _get_bin(reach * scale)
        reach_weights[column] += weight
        masses[column + 1] += weight * (reach * scale - _EDGES[column])
    longer_weight = 0.0
    for column in range(_BIN_COUNT - 1, -1, -1):
        masses[column + 1] += longer_weight * (_EDGES[column + 1] - _EDGES[column])
        longer_weight += reach_weights[column]
    for column in range(_BIN_COUNT):
        masses[column + 1] += masses[column]
    size = _BIN_COUNT
    while size and not reach_weights[size - 1]:
        size -= 1
    return sources[:row_count], masses[: size + 1]


@inner_kernel
def _score_stream(
    table: Singles,
    sources: Codes,
    masses: Floats,
    flip_count: float,
    site: int,
    known: Floats,
    proposals: Floats,
) -> None:
    """Shared activity shapes all sources' lags alike, so each is also compared with the rest."""
    totals, counts = np.zeros(_BIN_COUNT + 1), np.zeros(_BIN_COUNT + 1)
    max_count = 0.0
    for row in range(len(sources)):
        max_count = max(max_count, table[row, _BIN_COUNT])
    for row in range(len(sources) * (max_count >= _MIN_SHARED_COUNT)):
        for column in range(_BIN_COUNT * (sources[row] // 2 != site)):
            totals[column + 1] += table[row, column]
    for column in range(_BIN_COUNT):
        totals[column + 1] += totals[column]
    min_score = math.log(len(sources) + 1) + MIN_SCREEN_SCORE
    others, bin_count = np.empty(len(masses)), len(masses) - 1
    for row in range(len(sources)):
        count, source = table[row, _BIN_COUNT], int(sources[row])
        if count < _MIN_PAIR_COUNT:
            continue
        first, total = 0, 0.0
        while first < bin_count and not table[row, first]:
            counts[first + 1], first = 0.0, first + 1
        for column in range(first, bin_count):
            counts[column + 1] = total = total + table[row, column]
        other_lists = proposals[2 * _LIST_SIZE : 4 * _LIST_SIZE * (source // 2 != site)]
        inputs = first, flip_count, min_score, source, known
        _score_source(counts, masses, *inputs, proposals[_LIST_SIZE:], other_lists)
        if _MIN_SHARED_COUNT <= count < totals[-1] / 2 and source // 2 != site:
            for k in range(len(masses)):
                others[k] = max(totals[k] - counts[k], 0.0) + masses[k] / masses[-1] * count
            _score_source(counts, others, *inputs, proposals, proposals[:0])


@inner_kernel
def _list_flips(feed: Transitions, risk: RiskSet, weights: Floats) -> Floats:
    """Return rows of time, weight and longest lag."""
    flips, count = np.empty((len(risk.flip_times), 3)), 0
    for flip in range(len(flips)):
        time, since = risk.flip_times[flip], feed.dwells.observed_since[risk.flip_dwells[flip]]
        flips[count, 0], flips[count, 1], flips[count, 2] = time, weights[flip], time - since
        count += weights[flip] > 0.1
    return flips[:count]


@inner_kernel
def screen_transition(
    feed: Transitions, streams: Streams, site: int, risk: RiskSet, weights: Floats, known: Floats
) -> Floats:
    """Return the proposals that are not yet ``known``, strongest first.

    ``weights`` are the parts of the flips that are unexplained. ``known`` is overwritten.
    """
    proposals, flips = np.zeros(PROPOSALS_SHAPE), _list_flips(feed, risk, weights)
    row_of, rate = np.full(len(feed.is_informative), -1, np.int32), risk.mean_rate
    table = np.empty((len(row_of), _BIN_COUNT + 1), np.float32)  # the last column is the total
    flip_count = 0.0
    for flip in range(len(flips)):
        flip_count += flips[flip, 1]
    for k in range(len(known)):
        known[k, HIGH] *= rate
    for k in streams.indices[streams.site_ranges[site, 0] : streams.site_ranges[site, 1]]:
        first, end = streams.offsets[k], streams.offsets[k + 1]
        events = streams.times[first:end], streams.transitions[first:end]
        sources, masses = _count_lags(flips, streams.max_lags[k], *events, rate, row_of, table)
        _score_stream(table, sources, masses, flip_count, site, known, proposals)
        for source in sources:
            row_of[source] = -1
    # The fit visits terms in this order, which must not be that of their first events.
    scores, ordered = np.empty(len(proposals)), np.empty(PROPOSALS_SHAPE)
    for k in range(len(proposals)):
        scores[k] = 1 / proposals[k, SCORE]
    for rank, k in enumerate(sort_indices(scores)):
        for column in range(PROPOSALS_SHAPE[1]):
            is_lag = column in (LOW, HIGH) and rate > 0
            ordered[rank, column] = proposals[k, column] / (rate if is_lag else 1.0)
    return ordered


@kernel
def propose_sources(
    transitions: Transitions, streams: Streams, targets: Ints, gaps: Ragged[np.float64]
) -> Floats:
    """Return the proposals for each of the ``targets`` transitions. ``gaps`` are by site."""
    feed, proposals = to_reference(transitions), np.empty((len(targets), *PROPOSALS_SHAPE))
    for job in range(len(targets)):
        site = targets[job] // 2
        risk = build_risk_set(feed, targets[job], gaps[0][gaps[1][site] : gaps[1][site + 1]])
        weights = np.full(len(risk.flip_times), 1.0)
        rows = screen_transition(feed, streams, site, risk, weights, proposals[job, :0])
        for k in range(len(rows)):
            for column in range(rows.shape[1]):
                proposals[job, k, column] = rows[k, column]
    return proposals
