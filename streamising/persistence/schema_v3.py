"""The frozen reader of format version 3, which stored the runtime objects by field name.

A struct with a version 4 counterpart inherits from it, and declares only the keys that differ.
All declared keys are required. The remaining keys of a file are caches, and are skipped.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from streamising.persistence import schema as v4
from streamising.persistence.schema import Array, FloatPair, IntPair, TimeKind


class Timeline(v4.Timeline, frozen=True):
    latest_time: float = field(name="latest")
    run_count: int = field(name="runs")
    last_decision: tuple[float, TimeKind | None] | None = field(name="decided")


class Encoder(v4.Encoder, frozen=True):
    states: Array = field(name="current")
    rate_state: Array = field(name="pace")
    report_count: int = field(name="reports")
    flip_count: int = field(name="flips")
    repeat_count: int = field(name="repeats")
    gap_count: int = field(name="silences")


class Filters(v4.Filters, frozen=True):
    pending: tuple[Array, Array, Array] = field(name="waiting")
    reported_states: Array = field(name="heard")
    accepted_states: Array = field(name="kept")
    bounce_count: int = field(name="bounces")
    merged_count: int = field(name="merged")
    expired_count: int = field(name="expired")


class Calendar(v4.Calendar, frozen=True):
    run_starts: list[float] = field(name="starts")
    phase_offsets: list[float] = field(name="waits")


class EventLog(v4.EventLog, frozen=True):
    times: Array = field(name="time_buffer")
    codes: Array = field(name="code_buffer")
    committed: int = field(name="sealed")
    committed_time: float = field(name="sealed_time")
    run_end_times: FloatPair = field(name="run_ends")
    calendar: Calendar | None
    evicted_flip_count: int = field(name="forgotten")
    evidence_starts: dict[int, float] = field(name="starts")


class SiteModel(v4.SiteModel, frozen=True):
    sites: list[int] = field(name="watch")
    is_polled: bool = field(name="looks_polled")
    conditional_variance: float = field(name="freedom")
    covariate_scores: dict[int, FloatPair] = field(name="evidence")
    published_interval: FloatPair = field(name="published")
    current_regime: v4.SiteEstimate | None = field(name="present")


class PairTest(v4.PairTest, frozen=True):
    robust_z: float = field(name="guarded_z")
    seasonal_estimate: FloatPair | None = field(name="by_day")


class Edge(v4.Edge, frozen=True):
    test_result: PairTest = field(name="verdict")
    max_evidence: float = field(name="ceiling")
    retest_deadline: IntPair | None = field(name="retry")
    published_interval: FloatPair = field(name="published")
    coupling_bound: float = field(name="at_least")
    is_noise_artifact: bool = field(name="glitchy")


class Rejection(v4.Rejection, frozen=True):
    retest_deadline: IntPair = field(name="retry")
    max_coupling: float = field(name="could_be")


class Duplicate(v4.Duplicate, frozen=True):
    primary_site: int = field(name="leader")
    duplicate_site: int = field(name="follower")
    flip_count: int = field(name="flips")


class EdgeTable(v4.EdgeTable, frozen=True):
    edges: Mapping[IntPair, Edge] = field(name="members")
    rejections: Mapping[IntPair, Rejection] = field(name="rejected")
    retraction_counts: dict[IntPair, int] = field(name="retractions")
    initial_site_count: int = field(name="founders")
    duplicates: Mapping[int, Duplicate] = field(name="copies")
    duplicate_deadlines: dict[IntPair, IntPair] = field(name="copy_retries")
    suspended_edges: Mapping[int, Mapping[IntPair, Edge]] = field(name="held")
    fault_neighbours: dict[int, list[int]] = field(name="blind_spots")
    pass_rate: float = field(name="sound_share")
    max_pass_rate: float = field(name="tried_share")


class LogRatio(v4.LogRatio, frozen=True):
    max_bias: float = field(name="doubt")


class Arrow(Struct, frozen=True):
    confirmed: bool
    evidence: float = field(name="model_evidence")
    z: float
    on: LogRatio
    off: LogRatio


class UpdateArrow(v4.UpdateArrow, frozen=True):
    triggers: Sequence[v4.Trigger] = ()  # version 3 has neither of these keys
    seconds_per_unit: float = 1.0


class Update(v4.Update, frozen=True):
    arrow: UpdateArrow | None


class CouplingChange(v4.CouplingChange, frozen=True):
    merge_until: float = field(name="until")
    covariate_count: int = field(name="edges")
    asymmetric_sites: list[int] = field(name="lopsided")
    pair_count: int = field(name="pairs")
    is_fully_reported: bool = field(name="is_told_whole")


class ValueRange(v4.ValueRange, frozen=True):
    change_count: int = field(name="moves")
    latest_time: float = field(name="latest")


class Fault(v4.Fault, frozen=True):
    start_time: float = field(name="moment")
    sites: list[int] = field(name="watch")
    coefficients: Array = field(name="sound")
    suppressed_until: float | None = field(name="quiet_until")


class FaultTracker(Struct, frozen=True):
    faults: Mapping[int, Fault]
    durations: dict[int, list[float]] = field(name="past_faults")


class ChangeTracker(Struct, frozen=True):
    events: Mapping[int, CouplingChange]
    fields: Mapping[int, ValueRange]
    clocks: Mapping[int, ValueRange]
    fault_tracker: FaultTracker = field(name="ward")


class ArrowTable(Struct, frozen=True):
    by_target: Mapping[int, Mapping[int, Arrow]] = field(name="into")


class Statistics(Struct, frozen=True):
    log: EventLog
    models: Sequence[SiteModel]
    excluded_sites: set[int] = field(name="aside")
    regime_starts: dict[int, float]


class Engine(Struct, frozen=True):
    settings: v4.Settings
    statistics: Statistics = field(name="hoods")
    edge_table: EdgeTable = field(name="candidates")
    arrows: ArrowTable
    decided_flips: Array
    decided_states: Array
    dwell_diagnoses: Sequence[v4.DwellDiagnosis] = field(name="habits")
    changes: ChangeTracker = field(name="record")

    def migrate(self) -> v4.Engine:
        statistics, changes = self.statistics, self.changes
        sites = statistics.models, statistics.excluded_sites, statistics.regime_starts
        model = statistics.log, *sites, self.edge_table, self._migrate_arrows()
        decision = self.decided_flips, self.decided_states, self.dwell_diagnoses
        history = changes.events, changes.fields, changes.clocks
        faults = changes.fault_tracker.faults, changes.fault_tracker.durations
        return v4.Engine(*model + decision + history + faults, set(), {})

    def _migrate_arrows(self) -> dict[int, dict[int, v4.Arrow]]:
        """Keep those that version 3 considered for its graph: it hid small and echoed effects."""
        memory_sites = {item.site for item in self.dwell_diagnoses if item.kind != "stuck"}
        memory_sites |= {model.sites[0] for model in self.statistics.models if model.is_polled}
        rows, arrows = self.arrows.by_target, dict[int, dict[int, v4.Arrow]]()
        for target, row in rows.items():
            for source, item in row.items():
                reverse = rows.get(source, {}).get(target)
                is_echo = target in memory_sites and reverse and item.z < 0.7 * reverse.z
                size = max(abs(ratio.log_ratio) - ratio.max_bias for ratio in (item.on, item.off))
                if item.confirmed or (size >= 2 * self.settings.min_coupling and not is_echo):
                    arrow = v4.Arrow(item.confirmed, item.evidence, item.on, item.off, ())
                    arrows.setdefault(target, {})[source] = arrow
        return arrows


class Estimator(Struct, frozen=True):
    engine: Engine = field(name="learner")
    timeline: Timeline
    encoder: Encoder
    filters: Filters = field(name="timers")
    unreported: list[Update]
    events: list[Update]

    def migrate(self) -> v4.Estimator:
        ingest = self.timeline, self.encoder, self.filters
        updates = self.unreported, self.events
        return v4.Estimator(self.engine.settings, *ingest, self.engine.migrate(), *updates)
