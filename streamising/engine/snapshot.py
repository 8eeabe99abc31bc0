"""The whole state of an estimator, as plain dataclasses."""

from dataclasses import dataclass, field

from streamising.engine.scheduler import DecisionSchedule
from streamising.engine.state import EngineState
from streamising.ingest.encoder import Encoder
from streamising.ingest.filters import ReportFilters
from streamising.ingest.timeline import Timeline
from streamising.results.update import Update


@dataclass
class Snapshot:
    """It shares its arrays with the estimator. ``persistence.schema`` lists what is durable."""

    state: EngineState
    encoder: Encoder
    schedule: DecisionSchedule = field(default_factory=DecisionSchedule)
    timeline: Timeline = field(default_factory=Timeline)
    filters: ReportFilters = field(default_factory=ReportFilters)
    pending_updates: list[Update] = field(default_factory=list)
    """Updates that no call has returned yet."""
    change_updates: list[Update] = field(default_factory=list)
    """The latest changes and anomalies, for ``Graph.events``."""
