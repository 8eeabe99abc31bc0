"""The updates that an estimator emits while it learns."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from streamising.common.formatting import (
    format_elapsed,
    format_ratio,
    format_time,
    to_json_attributes,
)
from streamising.common.types import Site, Time
from streamising.results.arrow import Arrow
from streamising.results.latent_cause import LatentCause
from streamising.results.trigger import format_trigger_change


@dataclass(frozen=True)
class Change:
    """A change in the system itself. "links" means that most edges of one site changed."""

    what: Literal["coupling", "field", "clock", "links", "delay", "probability"]
    since: Time
    """The estimated time of the change."""
    before: float | None = None
    after: float | None = None
    source_state: bool | None = None
    target_state: bool | None = None
    """With ``source_state``: the trigger whose delay or probability changed, as in ``Trigger``."""
    count: int | None = None
    """For a trigger: the cases since the change, from which ``after`` is estimated."""
    seconds_per_unit: float = 1.0
    """The unit of a delay."""
    in_earlier_run: bool = False
    """Whether the change precedes the update's run. ``since`` is then the start of that run."""

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self)

    def describe_trigger(self, source: Site | None, target: Site | None) -> str:
        """Describe a change of a delay or probability in a sentence."""
        values = self.before or 0.0, self.after or 0.0
        states = self.source_state, self.target_state
        text = format_trigger_change(
            self.what, (source, target), states, values, self.count or 0, self.seconds_per_unit
        )
        return f"{text}, {_format_since(self.since, in_earlier_run=self.in_earlier_run)}"

    def is_break(self, low: float | None, high: float | None) -> bool:
        """Return whether a coupling fell to a value whose interval contains 0."""
        return (low or 0) < 0 < (high or 0) and abs(self.after or 0) < abs(self.before or 0)

    def format_sentence(self, subject: str, low: float | None, high: float | None) -> str:
        """Describe the change in a sentence. ``low`` and ``high`` bound ``after``."""
        time_text = f"at about {format_time(self.since)}"
        if self.in_earlier_run:
            time_text = "in an earlier run"
        if self.before is None or self.after is None or low is None or high is None:
            return f"most links of {subject} changed {time_text}"
        if self.what == "clock":
            factor = format_ratio(self.after / self.before)
            return f"{subject} began to flip {factor} as often {time_text}"
        values_text = f"({self.before:+.2f} to {self.after:+.2f})"
        if self.what == "field":
            state = "on" if self.after > self.before else "off"
            return f"{subject} began to lean towards {state} {time_text} {values_text}"
        if self.is_break(low, high):
            verb = "broke"
        elif abs(self.before) < abs(self.after) / 4:
            verb = "appeared"
        elif self.before * self.after < 0:
            verb = "reversed"
        else:
            verb = "grew" if abs(self.after) > abs(self.before) else "weakened"
        return f"the link {subject} {verb} {time_text} {values_text}"


@dataclass(frozen=True)
class Anomaly:
    """A sensor whose readings no longer fit its neighbours or its own flip rates."""

    what: Literal["stuck", "chattering", "inverted", "cut loose"]
    since: Time
    until: Time | None = None
    """Set in the update that reports the end of the anomaly."""
    idle_seconds: float | None = None
    """For a stuck sensor: the time from its latest flip until the update."""
    in_earlier_run: bool = False
    """Whether ``until``, or ``since`` without it, precedes the update's run and is its start."""

    def to_dict(self) -> dict[str, Any]:
        return to_json_attributes(self)

    def format_sentence(self, subject: str) -> str:
        idle_text = ""
        if self.idle_seconds is not None:
            idle_text = f" (no flip for {format_elapsed(self.idle_seconds)})"
        time = self.since if self.until is None else self.until
        since_text = _format_since(time, in_earlier_run=self.in_earlier_run)
        if self.until is None:
            return f"{subject} has seemed {self.what} {since_text}{idle_text}"
        if idle_text:
            return (
                f"{subject} is no longer stuck: it flipped at {format_time(self.until)}{idle_text}"
            )
        if self.until == self.since and not self.in_earlier_run:
            return f"{subject} was not {self.what} after all"
        return f"{subject} is no longer {self.what}, {since_text}"


@dataclass(frozen=True)
class Update:
    """One change in the estimator's result, for the pair ``a``, ``b`` or for ``site``.

    An arrow runs from ``a`` to ``b``.
    """

    kind: Literal[
        "confirmed",
        "retracted",
        "refined",
        "arrow_confirmed",
        "arrow_retracted",
        "changed",
        "anomaly",
        "latent_cause",
        "latent_cause_retracted",
    ]
    time: Time
    a: Site | None = None
    b: Site | None = None
    site: Site | None = None
    coupling: float | None = None
    field: float | None = None
    low: float | None = None
    high: float | None = None
    cycles: str | None = None
    arrow: Arrow | None = None
    change: Change | None = None
    anomaly: Anomaly | None = None
    latent_cause: LatentCause | None = None
    """The cause that is announced or retracted, or that explains a retracted edge or arrow."""

    @property
    def sentence(self) -> str:
        """A description of the update."""
        if not self.latent_cause:
            return self._describe_subject()
        if self.a is None:
            return f"{self.kind.replace('_', ' ')}: {self.latent_cause.sentence}"
        return f"{self._describe_subject()}, because {self.latent_cause.summary}"

    def _describe_subject(self) -> str:
        if self.arrow:
            return f"{self.kind.replace('_', ' ')}: {self.arrow.effect}"
        subject = f"{self.a} - {self.b}" if self.site is None else f"{self.site}"
        if self.anomaly:
            return f"anomaly: {self.anomaly.format_sentence(subject)}"
        if self.change and self.change.what in ("delay", "probability"):
            return f"changed: {self.change.describe_trigger(self.a, self.b)}"
        if self.change:
            return f"changed: {self.change.format_sentence(subject, self.low, self.high)}"
        value = self.field if self.coupling is None else self.coupling
        return f"{self.kind}: {subject} {value:+.2f} ({self.low:+.2f} to {self.high:+.2f})"

    def unsigned(self) -> "Update":
        """Return the update with magnitudes in place of signed values, as ``Graph.unsigned``."""
        if self.latent_cause:
            update = replace(self, latent_cause=None).unsigned()
            return replace(update, latent_cause=self.latent_cause.unsigned())
        if self.change and (self.change.before or 0.0) < 0:
            before, after = _negate(self.change.before), _negate(self.change.after)
            low, high = _negate(self.high), _negate(self.low)
            coupling, field = _negate(self.coupling), _negate(self.field)
            change = replace(self.change, before=before, after=after)
            return replace(self, change=change, coupling=coupling, field=field, low=low, high=high)
        if self.change:
            return replace(self, change=replace(self.change, source_state=None, target_state=None))
        if self.arrow:
            return replace(self, arrow=self.arrow.unsigned())
        if self.low is None or self.high is None or self.low + self.high >= 0:
            return self
        coupling, field = (value and abs(value) for value in (self.coupling, self.field))
        return replace(self, coupling=coupling, field=field, low=-self.high, high=-self.low)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable dict."""
        return to_json_attributes(self) | {"sentence": self.sentence}


def _format_since(time: Time, *, in_earlier_run: bool) -> str:
    return "since an earlier run" if in_earlier_run else f"since about {format_time(time)}"


def _negate(value: float | None) -> float | None:
    return value and -value
