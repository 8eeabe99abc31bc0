"""Measures each selected term: its size, its delays and its contrasts."""

import math
from typing import Any

import numpy as np

from streamising.common.arrays import Floats
from streamising.hazard.contrasts import Null, contrast_kernel, contrast_window
from streamising.hazard.lag_kernel import FIRST, HEIGHT, LAST
from streamising.hazard.model import Model
from streamising.hazard.risk_set import RiskSet
from streamising.hazard.scoring import tabulate_levels
from streamising.hazard.terms import EXCITATION, FACILITATION, STATE, Problem
from streamising.hazard.transitions import Transitions, get_flip_times
from streamising.hazard.tuning import MODIFIER_PRIOR
from streamising.numerics.jit import inner_kernel

TERM_RESULT = np.dtype(
    [(name, np.int64) for name in ("kind", "source", "target", "count", "substitute")]
    # Of the whole source: its gain, its lead over the ``substitute`` site, and the lead's variance.
    + [(name, np.float64) for name in ("source_gain", "lead", "lead_variance", "total_gain")]
    + [(name, np.float64) for name in ("gain", "local_contrast", "onset_contrast")]
    + [(name, np.float64) for name in ("low", "delay", "high", "caused_count", "explained")]
    + [(name, np.float64) for name in ("log_ratio", "error", "source_rate")]
    + [("has_substitute", np.bool_)],
    align=True,
)


@inner_kernel
def _count_at_risk(risk: RiskSet, times: Floats, lag: float) -> int:
    """Count the ``times`` at which, ``lag`` later, the target could make its transition."""
    count = k = 0
    for time in times:
        while k < len(risk.ends) and risk.ends[k] < time + lag:
            k += 1
        count += k < len(risk.ends) and risk.starts[k] <= time + lag
    return count


@inner_kernel
def _measure_kernel(
    feed: Transitions, problem: Problem, model: Model, index: int, row: Any
) -> None:
    """Attribute each flip to the kernel in proportion to its part in the hazard."""
    pairs, risk, total = problem.pairs[index], problem.risk, 0.0
    cumulative, quantiles = np.zeros(len(pairs.lags)), np.empty(3)
    for step in model.kernels[index]:
        for k in range(int(step[FIRST]), int(step[LAST])):
            flip = pairs.flip_indices[k]
            fraction = step[HEIGHT] / model.rates[flip]
            cumulative[k] = total = total + fraction
            row["gain"] -= fraction * math.log(model.weights[flip])
    for column, quantile in enumerate((0.05, 0.5, 0.95)):
        k = 0
        while cumulative[k] < quantile * total:
            k += 1
        flip = pairs.flip_indices[k]
        dither = feed.dwells.ends[risk.flip_dwells[flip]] - risk.flip_times[flip]
        quantiles[column] = pairs.lags[k] + dither
    row["low"], row["delay"], row["high"] = quantiles[0], quantiles[1], quantiles[2]
    row["caused_count"], row["explained"] = total, total / len(model.rates)


@inner_kernel
def measure_term(
    feed: Transitions, problem: Problem, model: Model, null: Null, index: int, row: Any
) -> None:
    """Fill in a row of TERM_RESULT whose ``source_gain`` is set."""
    term, steps = problem.terms[index], model.kernels[index]
    times, first_lag = get_flip_times(feed, term.source), term.low
    row["kind"], row["source"] = term.kind, term.source
    row["source_rate"] = len(times) / feed.duration
    if term.kind == EXCITATION:
        _measure_kernel(feed, problem, model, index, row)
        local, onset = contrast_kernel(null, problem.pairs[index], steps, times)
        first_lag = 0.999 * problem.pairs[index].lags[int(steps[0, FIRST])]
    else:
        factors = model.background.factors[model.factor_rows[index]]
        modifier, log_ratio = problem.modifiers[index], math.log(factors[1] / factors[0])
        counts = tabulate_levels(model.integrals, modifier)[0]
        variance = 1 / (counts[0] + MODIFIER_PRIOR) + 1 / (counts[1] + MODIFIER_PRIOR)
        sign, high = math.copysign(1.0, log_ratio), term.high
        if term.kind == STATE:
            # A state's effect must begin, and end, within half of its shorter mean dwell time.
            on_time = 0.0
            for k in range(0, len(modifier.toggles), 2):
                on_time += modifier.toggles[k + 1] - modifier.toggles[k]
            off_time = feed.duration - on_time
            high = min(on_time, off_time) / len(modifier.toggles)
        is_state = term.kind == STATE
        local, onset, dispersion = contrast_window(null, times, term.low, high, sign, is_state)
        if is_state:
            end_times = get_flip_times(feed, term.source - 1)
            end = contrast_window(null, end_times, 0.0, high, -sign, is_state)
            local, onset, dispersion = local + end[0], onset + end[1], max(dispersion, end[2])
        else:
            local -= term.cost
        row["low"], row["delay"], row["high"] = term.low, (term.low + term.high) / 2, term.high
        row["log_ratio"], row["error"] = log_ratio, math.sqrt(variance * dispersion)
        row["gain"] = log_ratio**2 / variance / 2
        if term.kind == FACILITATION:
            row["caused_count"] = counts[1] * (1 - factors[0] / factors[1])
            row["explained"] = row["caused_count"] / len(model.rates)
    row["local_contrast"], row["onset_contrast"] = local, onset
    row["count"] = max(_count_at_risk(problem.risk, times, first_lag), 1)
