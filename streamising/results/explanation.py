"""Single flips, and what caused them."""

from dataclasses import dataclass
from typing import Any, Literal

from streamising.common.formatting import (
    format_count,
    format_names,
    format_time,
    to_json_attributes,
)
from streamising.common.types import Site, Time

Link = Literal["confirmed", "likely", "unseen", "same_site"]


@dataclass(frozen=True)
class Flip:
    """``site`` turned to ``state`` at ``time``."""

    site: Site
    time: Time
    state: bool
    surprise: float
    """In bits: log2(1 + the feed's mean flip rate / this flip's rate just before it)."""

    def describe(self) -> str:
        return f"{self.site} turned {'on' if self.state else 'off'}"

    @property
    def sentence(self) -> str:
        time_text = format_time(self.time)
        return f"{self.describe()} at {time_text}, with a surprise of {self.surprise:.1f} bits."

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self)


@dataclass(frozen=True)
class Step(Flip):
    """A flip in a chain of causes."""

    link: Link | None
    """The arrow from the previous step, or "unseen" if only rarity and timing suggest a link."""


@dataclass(frozen=True)
class RootCause(Flip):
    probability: float
    """That the chain of causes starts at this site."""


@dataclass(frozen=True)
class Explanation:
    """Why one flip happened."""

    flip: Flip
    chain: tuple[Step, ...]
    """The likeliest path from the likeliest root cause to ``flip``."""
    root_causes: tuple[RootCause, ...]
    """The likeliest first. The flip itself is among them if it may have had no reported cause."""

    @property
    def sentence(self) -> str:
        text, root = f"{self.flip.describe()} at {format_time(self.flip.time)}", self.root_causes[0]
        if root.site == self.flip.site:
            return f"{text}, most likely with no reported cause ({root.probability:.0%})."
        sites = dict.fromkeys(step.site for step in self.chain)
        middle = format_names([site for site in sites if site not in (root.site, self.flip.site)])
        is_confirmed = all(step.link in ("confirmed", "same_site") for step in self.chain[1:])
        return (
            f"{text}, most likely because {root.describe()} at {format_time(root.time)} "
            f"({root.probability:.0%}){f', by way of {middle}' * bool(middle)}."
            + " Not every link in that chain is confirmed."
            * (not is_confirmed)
        )

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self) | {"sentence": self.sentence}


@dataclass(frozen=True)
class Incident:
    """A flood of alarms, explained as a whole."""

    alarms: tuple[Flip, ...]
    """The first raise of each site in the flood, in time order."""
    root_causes: tuple[RootCause, ...]
    """The likeliest first. Each probability is the expected fraction of alarms that it caused."""
    consequences: tuple[Flip, ...]
    """The alarms that the first root cause more likely than not led to."""

    @property
    def first_out(self) -> Flip:
        return self.alarms[0]

    @property
    def sentence(self) -> str:
        root, names = self.root_causes[0], [flip.site for flip in self.consequences]
        text = f"{format_count(len(self.alarms), 'alarm')} from {format_time(self.first_out.time)}."
        text += f" First out: {self.first_out.site}."
        if not names:
            return f"{text} No flip is likely to have caused others."
        cause = f"{root.describe()} at {format_time(root.time)}"
        return f"{text} Likely root: {cause}, which led to {format_names(names, 5)}."

    def to_dict(self) -> dict[str, Any]:
        derived = {"first_out": self.first_out.to_dict(), "sentence": self.sentence}
        return to_json_attributes(self) | derived
