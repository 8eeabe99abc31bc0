"""Evicts the oldest events of the sites that hold far more than their share of the event budget.

Such a site becomes unknown before its first retained event. The other sites keep their history.
"""

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.common.states import UNKNOWN
from streamising.eventlog import tuning
from streamising.eventlog.log import FLIP_BIT, OLD_SHIFT, SITE_SHIFT, STATE_MASK, EventLog
from streamising.numerics.jit import kernel


def compute_site_limits(log: EventLog, cutoff_time: float) -> dict[int, int]:
    """Return the event count to which each site above its quota must be reduced.

    The result is empty if the events from ``cutoff_time`` on fit in the budget, or if the excess
    over the quotas is too small to justify a pass over the log.
    """
    budget, times = log.event_budget, log.get_events(log.start, log.committed)[0]
    if len(times) <= budget or times[-budget - 1] < cutoff_time:
        return {}
    counts, factor = log.event_counts, tuning.SITE_QUOTA_FACTOR
    quota = max(budget * factor // (log.site_count - 1 + factor), 1)
    sites = np.flatnonzero(counts > quota)
    if (counts[sites] - quota).sum() < tuning.MIN_EVICTION_FRACTION * budget:
        return {}
    # Reduce the largest counts to one common limit, which frees ``evicted_count`` events.
    evicted_count = len(times) - budget + int(tuning.MAX_EVICTION_FRACTION * budget)
    totals = np.sort(counts[sites])[::-1].cumsum()
    limit = max(quota, int(((totals - evicted_count) // np.arange(1, len(sites) + 1)).max()))
    return {site: limit for site in sites.tolist() if counts[site] > limit}


@kernel
def _compact_events(times: Floats, codes: Codes, capacities: Ints, evicted_flips: Ints) -> int:
    """Move each site's newest ``capacities`` events to the end of the arrays, in order, and return
    the index of the first. The event that exhausts a capacity becomes a first report.
    """
    first = len(codes)
    for k in range(len(codes) - 1, -1, -1):
        code = codes[k]
        site = code >> SITE_SHIFT
        capacities[site] -= 1
        if capacities[site] <= 0:
            evicted_flips[site] += (code & FLIP_BIT) != 0
            code = site << SITE_SHIFT | UNKNOWN << OLD_SHIFT | code & STATE_MASK
        if capacities[site] >= 0:
            first -= 1
            times[first], codes[first] = times[k], code
    return first


def evict_site_events(log: EventLog, site_limits: dict[int, int]) -> None:
    """Reduce sites to ``site_limits`` events. This moves the committed events, so it invalidates
    every slice of them and every position before ``log.committed``.
    """
    sites, limits = list(site_limits), list(site_limits.values())
    capacities, evicted_flips = log.event_counts + 1, np.zeros(log.site_count, np.int64)
    capacities[sites] = limits
    times, codes = log.get_events(log.start, log.committed)
    log.start += _compact_events(times, codes, capacities, evicted_flips)
    log.event_counts[sites] = limits
    log.flips_expired += evicted_flips
    log.evicted_flip_count += int(evicted_flips.sum())
    for site in np.flatnonzero(evicted_flips).tolist():
        previous_count = log.over_quota_flip_counts.get(site, 0)
        log.over_quota_flip_counts[site] = previous_count + evicted_flips.item(site)
