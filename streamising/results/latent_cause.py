"""An unreported signal that drives several sites."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from streamising.common.formatting import format_durations, to_json_attributes
from streamising.common.types import Site

CauseKind = Literal["state", "event"]


@dataclass(frozen=True)
class LatentCause:
    """A signal that explains the dependence among ``sites`` better than direct links."""

    sites: tuple[Site, ...]
    couplings: tuple[float, ...]
    """Of each site to the driver. Only their relative signs have a meaning. For an event
    they are 1 or -1."""
    time_scale: float
    """In the unit of the times: the driver's mean dwell time, or for an event the longest delay
    between two of the sites."""
    evidence: float
    """The log of the factor by which the flips fit better with the driver than with links. For
    an event, that of the weakest link of its clearest triangle."""
    seconds_per_unit: float = 1.0
    kind: CauseKind = "state"
    """Whether the sites depend on the state of a two-state driver, or follow an event."""
    confirmed: bool = True
    """False only in a retraction, if links would give nearly the same data."""

    @property
    def signs(self) -> tuple[int, ...]:
        """Sites with equal signs are driven to equal states."""
        return tuple(1 if coupling >= 0 else -1 for coupling in self.couplings)

    @property
    def summary(self) -> str:
        *others, last = map(str, self.sites)
        verb = "drives" if self.confirmed else "may drive"
        return f"something unreported {verb} {', '.join(others)} and {last}"

    @property
    def sentence(self) -> str:
        opposed = [str(site) for site, sign in zip(self.sites, self.signs, strict=True) if sign < 0]
        opposite = f" ({', '.join(opposed)} in the opposite sense)" if opposed else ""
        if not self.confirmed:
            return f"{self.summary}{opposite}"
        [duration], unit = format_durations([self.time_scale * self.seconds_per_unit])
        if self.kind == "event":
            return f"{self.summary}{opposite}, which follow it up to {duration} {unit} apart"
        return f"{self.summary}{opposite}, and changes about every {duration} {unit}"

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self) | {"signs": list(self.signs), "sentence": self.sentence}

    def unsigned(self) -> "LatentCause":
        return replace(self, couplings=tuple(map(abs, self.couplings)))
