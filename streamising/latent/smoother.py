"""The exact posterior of a two-state driver, given the flips whose rates depend on it."""

import math
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Floats
from streamising.numerics.jit import kernel


class Posterior(NamedTuple):
    """Arrays have a row for each state of the driver, and a column for each interval."""

    log_likelihood: float
    dwells: Floats
    exits: Floats
    """The expected number of the driver's flips out of that state."""
    end_probabilities: Floats


@kernel
def smooth_driver(
    durations: Floats, exit_rates: Floats, total_rates: Floats, event_rates: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """Run the forward-backward algorithm, and return the fields of a ``Posterior``.

    In each interval the driver leaves its state at ``exit_rates``, and any site flips at
    ``total_rates``. The event that ends the interval has ``event_rates``.
    """
    count = len(durations)
    dwells, exits, ends = np.empty((2, count)), np.empty((2, count)), np.empty((2, count))
    # With M the generator, exp(M t) is proportional to P + decay × (I − P), where P projects on
    # the slower eigenvector. A row has the prior, P's first row, P[1, 0], decay and its integral.
    rows, log_likelihood, off, on = np.empty((count, 7)), 0.0, 0.5, 0.5
    for k in range(count):
        up, down, duration = exit_rates[0, k], exit_rates[1, k], durations[k]
        loss_off, loss_on = up + total_rates[0, k], down + total_rates[1, k]
        skew = (loss_on - loss_off) / 2
        gap = math.sqrt(skew * skew + up * down)
        decay = math.exp(-2 * gap * duration)
        p00, p01, p10 = (1 + skew / gap) / 2, up / gap / 2, down / gap / 2
        row = rows[k]
        row[0], row[1], row[2], row[3], row[4] = off, on, p00, p01, p10
        row[5], row[6] = decay, (1 - decay) / (2 * gap)
        slow_off, slow_on = off * p00 + on * p10, off * p01 + on * (1 - p00)
        off = (slow_off * (1 - decay) + decay * off) * event_rates[0, k]
        on = (slow_on * (1 - decay) + decay * on) * event_rates[1, k]
        total = off + on
        log_likelihood += math.log(total) + (gap - (loss_off + loss_on) / 2) * duration
        ends[0, k], ends[1, k] = off, on = off / total, on / total

    after_off = after_on = 1.0
    for k in range(count - 1, -1, -1):
        off, on, p00, p01, p10, decay, cross = rows[k]
        total = ends[0, k] * after_off + ends[1, k] * after_on
        ends[0, k], ends[1, k] = ends[0, k] * after_off / total, ends[1, k] * after_on / total
        after_off, after_on = after_off * event_rates[0, k], after_on * event_rates[1, k]
        # The slow and the fast part of the forward (a) and the backward (b) vector.
        a0, a1 = off * p00 + on * p10, off * p01 + on * (1 - p00)
        b0, b1 = p00 * after_off + p01 * after_on, p10 * after_off + (1 - p00) * after_on
        fast_a0, fast_a1, fast_b0, fast_b1 = off - a0, on - a1, after_off - b0, after_on - b1
        duration = durations[k]
        slow_0, slow_1 = duration * a0 + cross * fast_a0, duration * a1 + cross * fast_a1
        fast_0 = duration * decay * fast_a0 + cross * a0
        fast_1 = duration * decay * fast_a1 + cross * a1
        after_off, after_on = (
            b0 * (1 - decay) + decay * after_off,
            b1 * (1 - decay) + decay * after_on,
        )
        scale = 1 / (off * after_off + on * after_on)
        dwells[0, k] = max(scale * (slow_0 * b0 + fast_0 * fast_b0), 0.0)
        dwells[1, k] = max(scale * (slow_1 * b1 + fast_1 * fast_b1), 0.0)
        exits[0, k] = max(scale * exit_rates[0, k] * (slow_0 * b1 + fast_0 * fast_b1), 0.0)
        exits[1, k] = max(scale * exit_rates[1, k] * (slow_1 * b0 + fast_1 * fast_b0), 0.0)
        after_off, after_on = after_off * scale, after_on * scale
    return log_likelihood, dwells, exits, ends
