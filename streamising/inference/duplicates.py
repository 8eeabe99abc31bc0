"""The test for a site that only repeats another. A duplicate is excluded, because the two would
otherwise explain each other's every flip and split their real neighbours between them.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import Segments, compute_end_times
from streamising.inference import tuning
from streamising.regression import evidence
from streamising.regression.seasonality.controls import is_periodic


@dataclass(frozen=True)
class DuplicatePair:
    primary_site: int
    duplicate_site: int
    coupling: float
    """From the times in agreement and disagreement; negative if the duplicate is inverted."""
    error: float
    flip_count: int

    @property
    def pair(self) -> Pair:
        return order_pair(self.primary_site, self.duplicate_site)

    @property
    def evidence(self) -> float:
        """The log evidence against either site being equally likely to end a disagreement."""
        return self.flip_count * (math.log(2) + math.log(tuning.MIN_FOLLOWED_FRACTION))

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        radius = evidence.compute_interval_radius(self.error**-2, alpha)
        return self.coupling - radius, self.coupling + radius


def detect_duplicate(
    pair: Pair, segments: Segments, history: EventHistory, *, needs_ties: bool
) -> DuplicatePair | None:
    """Test whether one site of ``pair`` repeats the other in the pair's ``segments``.

    In a machine, distinct signals flip in quick succession too, so there the test ``needs_ties``.
    """
    dwell = np.bincount(segments.configs, segments.durations, 4)
    is_inverted = bool(dwell[1] + dwell[2] > dwell[0] + dwell[3])
    agreement_times = dwell[[1, 2] if is_inverted else [0, 3]]
    disagreement_time = float(dwell.sum() - agreement_times.sum())
    if not disagreement_time < tuning.MAX_DISAGREEMENT_FRACTION * agreement_times.min():
        return None
    changed_bits = segments.configs[1:] ^ segments.configs[:-1]
    disagreeing_configs = [0, 3] if is_inverted else [1, 2]
    disagreements = np.flatnonzero(np.isin(segments.configs[1:-1], disagreeing_configs))
    followed = disagreements[changed_bits[disagreements] ^ changed_bits[disagreements + 1] == 3]
    count = len(followed)
    if count < max(tuning.MIN_FOLLOWED_COUNT, tuning.MIN_FOLLOWED_FRACTION * len(disagreements)):
        return None
    if history.calendar:
        flip_times = compute_end_times(segments, history)[segments.flipped]
        if is_periodic(history.calendar.to_phase_seconds(flip_times)):
            return None
    has_lag = segments.durations[followed + 1] > 0
    second_lead_count = np.count_nonzero(changed_bits[followed][has_lag] == 2)
    lead_count = max(second_lead_count, has_lag.sum() - second_lead_count)
    if lead_count >= tuning.MIN_FOLLOWED_FRACTION * count:
        return None  # one follows the other after a delay, which is an arrow
    if needs_ties and np.mean(~has_lag) < tuning.MIN_FOLLOWED_FRACTION:
        return None
    primary, duplicate = pair[::-1] if 2 * second_lead_count > 1.5 * has_lag.sum() > 0 else pair
    # If they never disagree, a thousandth of one dwell time keeps the coupling finite.
    min_time = 1e-3 * float(agreement_times.min()) / count
    strength = math.log(4 * agreement_times.prod() / max(disagreement_time, min_time) ** 2) / 4
    coupling = -strength if is_inverted else strength
    return DuplicatePair(primary, duplicate, coupling, 1 / math.sqrt(count), count)
