"""A pair's coupling, adjusted for daily and weekly seasonality by matched controls."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamising.common.states import OFF, ON
from streamising.eventlog.log import EventHistory
from streamising.eventlog.segments import Segments
from streamising.regression.seasonality.conditional_logit import estimate_effect
from streamising.regression.seasonality.controls import iter_matched_configs


class TargetSegments(NamedTuple):
    """The data of one direction of a pair."""

    segments: Segments
    source_bit: int
    """The source's bit in a configuration. The target has bit 0."""
    site_count: int


def iter_adjusted_couplings(
    targets: Sequence[TargetSegments], history: EventHistory
) -> Iterator[tuple[float, float, float]]:
    """Yield a signed z, the coupling and its standard error, for each matching design."""
    designs_by_target = (iter_matched_configs(target.segments, history) for target in targets)
    for designs in zip(*designs_by_target, strict=False):
        score = information = 0.0
        estimates = []
        for target, (configs, z_fraction) in zip(targets, designs, strict=True):
            on, off = (
                estimate_effect(configs, state, target.site_count - 1, target.source_bit - 1)
                for state in (OFF, ON)
            )
            for sign, effect in ((1, on), (-1, off)):
                z = math.copysign(effect.z / z_fraction, effect.log_ratio)
                score += sign * z / effect.error
                information += effect.error**-2
            estimates.append(
                ((on.log_ratio - off.log_ratio) / 4, math.hypot(on.error, off.error) / 4)
            )
        weight = sum(error**-2 for _, error in estimates) + 1e-9
        coupling = sum(value / error**2 for value, error in estimates) / weight
        yield score / math.sqrt(information + 1e-9), coupling, weight**-0.5
