"""The thresholds that define floods and nuisance alarms."""

from dataclasses import dataclass
from typing import Any

from streamising.alarms.tuning import MAX_THRESHOLD_SECONDS
from streamising.common.formatting import to_json_attributes
from streamising.errors import InputError
from streamising.monitoring.tuning import ALARM_CHATTER_COUNT, ALARM_CHATTER_SECONDS

_MIN_COUNTS = {"flood_start": 1, "flood_end": 1, "chatter_count": 2, "duplicate_count": 1}
_DURATION_NAMES = (
    "chatter_window",
    "fleeting_duration",
    "standing_duration",
    "duplicate_window",
    "max_parent_delay",
)


@dataclass(frozen=True, kw_only=True)
class AlarmThresholds:
    """Durations are in seconds. Each field has a command-line option of the same name."""

    flood_start: int = 10
    """A flood starts with a ten-minute interval that has more raises than this."""
    flood_end: int = 5
    """It ends before the next interval that has fewer raises than this."""
    chatter_count: int = ALARM_CHATTER_COUNT
    """This many raises of one alarm within ``chatter_window`` are chattering."""
    chatter_window: float = ALARM_CHATTER_SECONDS
    fleeting_duration: float = 10.0
    """A raise that clears within this duration, and is not chattering, is fleeting."""
    standing_duration: float = 86_400.0
    """An alarm that stays active for longer than this is standing."""
    duplicate_window: float = 1.0
    duplicate_fraction: float = 0.9
    """Of each duplicate's raises, the fraction within ``duplicate_window`` of the other's."""
    duplicate_count: int = 5
    """The minimum number of raises of each duplicate."""
    max_parent_delay: float = 3600.0
    """A trigger whose 95th percentile of delay exceeds this is not reported."""
    timer_delays: tuple[float, ...] = (15.0, 60.0)
    """The on-delays and off-delays to evaluate as suppression rules."""

    def __post_init__(self) -> None:
        for name, minimum in _MIN_COUNTS.items():
            if not isinstance(count := getattr(self, name), int) or count < minimum:
                raise InputError(f"{name}={count!r} must be an integer of at least {minimum}.")
        if not isinstance(self.timer_delays, tuple):
            raise InputError(f"timer_delays={self.timer_delays!r} must be a tuple of durations.")
        durations = [(name, getattr(self, name)) for name in _DURATION_NAMES]
        for name, seconds in durations + [("timer_delays", delay) for delay in self.timer_delays]:
            if not (isinstance(seconds, int | float) and 0 < seconds <= MAX_THRESHOLD_SECONDS):
                raise InputError(
                    f"{name}={seconds!r} must be a number of seconds above 0 and at most "
                    f"{MAX_THRESHOLD_SECONDS:,}."
                )
        if not 0 < self.duplicate_fraction <= 1:
            raise InputError(
                f"duplicate_fraction={self.duplicate_fraction!r} must be above 0 and at most 1."
            )
        if self.flood_end > self.flood_start + 1:
            raise InputError(
                f"flood_end={self.flood_end} must be at most flood_start + 1, which is "
                f"{self.flood_start + 1}. Lower --flood-end, or raise --flood-start."
            )

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self)
