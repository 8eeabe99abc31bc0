"""Bounds the number of failed tests, by raising the ratio at which a scan stops for one."""

import math
from dataclasses import dataclass

from streamising.monitoring.tuning import BACKOFF_DECAY


@dataclass
class Backoff:
    log_factor: float = 0.0
    position: int = 1
    """The position of the latest failed test."""

    def get_factor(self, start: int, end: int) -> tuple[float, int]:
        """Return the factor at position ``start``, and the position up to which it holds.

        It decays in steps at fixed positions, so that batching has no effect.
        """
        step = 1 << max(start.bit_length() - 5, 0)
        step_start = start // step * step
        growth = math.log(max(step_start / self.position, 1.0))
        log_factor = max(self.log_factor - BACKOFF_DECAY * growth, 0.0)
        return math.exp(log_factor), min(step_start + step, end) if log_factor else end

    def add_failure(self, position: int, increment: float) -> None:
        """Add ``increment`` to the log factor, for a test after the event before ``position``."""
        self.log_factor = math.log(self.get_factor(position - 1, position)[0]) + increment
        self.position = position
