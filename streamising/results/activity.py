"""The current state of each site, and the lag of the feed."""

from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import States


@dataclass(frozen=True)
class Activity:
    states: States = field(default_factory=lambda: np.zeros(0, np.int8))
    lag: float | None = None
    """Seconds from the latest report's time to the local clock, if the two are comparable."""
