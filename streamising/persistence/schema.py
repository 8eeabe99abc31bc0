"""The durable section of format version 4: the state that retained events cannot reproduce.

The field names are the stored keys, and a field with a default may be absent. Changing a released
struct requires a new format version and a migration.

Sites are indices into ``Encoder.names``, except in ``Update``.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field
from numpy.typing import NDArray

Array = NDArray[Any]
Site = str | int
Time = float | datetime
IntPair = tuple[int, int]
FloatPair = tuple[float, float]
TimeKind = Literal["numbers", "datetimes with a zone", "datetimes without a zone"]
FaultKind = Literal["stuck", "chattering", "inverted", "cut loose"]
EdgeKind = Literal["confirmed", "retracted", "refined"]


class Settings(Struct, frozen=True):
    window: float | None
    alpha: float
    method: str
    initial: str | None
    min_coupling: float
    max_flips: int | None
    max_sites: int
    statistic: str
    span: float | None
    debounce: float | None
    hold: float | None
    hold_sites: tuple[str, ...]
    context: tuple[str, ...]
    detect_changes: bool
    candidates: tuple[tuple[str, str], ...] | None
    pair_memory: int
    tags: tuple[str, ...] = ()


class Trigger(Struct, frozen=True):
    source_state: bool | None
    target_state: bool | None
    delay: float
    delay_low: float
    delay_high: float
    probability: float
    count: int
    explained_fraction: float
    rate_ratio: float


class UpdateArrow(Struct, frozen=True):
    source: Site
    target: Site
    confirmed: bool
    evidence: float
    on_ratio: float
    on_low: float
    on_high: float
    off_ratio: float
    off_low: float
    off_high: float
    triggers: Sequence[Trigger]
    seconds_per_unit: float


class Change(Struct, frozen=True):
    what: Literal["coupling", "field", "clock", "links", "delay", "probability"]
    since: Time
    before: float | None
    after: float | None
    source_state: bool | None = None
    target_state: bool | None = None
    count: int | None = None
    seconds_per_unit: float = 1.0
    in_earlier_run: bool = False


class Anomaly(Struct, frozen=True):
    what: FaultKind
    since: Time
    until: Time | None
    idle_seconds: float | None = None
    in_earlier_run: bool = False


class LatentCause(Struct, frozen=True):
    sites: tuple[Site, ...]
    couplings: tuple[float, ...]
    time_scale: float
    evidence: float
    seconds_per_unit: float
    kind: Literal["state", "event"] = "state"
    confirmed: bool = True


class Update(Struct, frozen=True):
    kind: Literal[
        EdgeKind,
        "arrow_confirmed",
        "arrow_retracted",
        "changed",
        "anomaly",
        "latent_cause",
        "latent_cause_retracted",
    ]
    time: Time
    a: Site | None
    b: Site | None
    site: Site | None
    coupling: float | None
    field: float | None
    low: float | None
    high: float | None
    cycles: str | None
    arrow: UpdateArrow | None
    change: Change | None
    anomaly: Anomaly | None
    latent_cause: LatentCause | None = None


class Timeline(Struct, frozen=True):
    kind: TimeKind | None
    latest_time: float
    origin: float
    offset: float
    now: float
    run_count: int
    last_decision: tuple[float, TimeKind | None] | None


class Encoder(Struct, frozen=True):
    names: list[Site]
    states: Array
    rate_state: Array
    report_count: int
    flip_count: int
    repeat_count: int
    gap_count: int
    resumptions: tuple[Array, Array, Array] | None = (
        None  # site table, statistics, deferred reports
    )
    value_sites: dict[str, list[str]] = field(default_factory=dict)  # by tag
    current_value_sites: dict[str, str] = field(default_factory=dict)


class Filters(Struct, frozen=True):
    pulses: tuple[Array, Array, Array]  # times, sites, states
    pending: tuple[Array, Array, Array]
    is_held: Array
    reported_states: Array
    accepted_states: Array
    bounce_count: int
    merged_count: int
    expired_count: int


class Calendar(Struct, frozen=True):
    run_starts: list[float]
    phase_offsets: list[float]
    units_per_second: float = 1.0


class EventLog(Struct, frozen=True):
    times: Array
    codes: Array  # site << 5 | is_flip << 4 | old_state << 2 | new_state
    start: int
    committed: int
    ordered: int
    start_time: float
    committed_time: float
    run_end_times: FloatPair
    calendar: Calendar | None
    states: Array
    flips_added: Array
    flips_expired: Array
    evicted_flip_count: int
    evidence_starts: dict[int, float]
    flips_before_start: dict[int, int]
    over_quota_flip_counts: dict[int, int] = field(default_factory=dict)


class SiteEstimate(Struct, frozen=True):
    link: str
    clock: float
    field_estimate: FloatPair | None


class SiteModel(SiteEstimate, frozen=True):
    """A site's active set, and the estimates that the graph shows until the next decision."""

    sites: list[int]  # the site, then its covariates
    rate_link: str
    is_polled: bool
    field_information: float
    conditional_variance: float
    covariate_scores: dict[int, FloatPair]
    published_interval: FloatPair
    current_regime: SiteEstimate | None


class PairTest(Struct, frozen=True):
    score: float
    information: float
    usable_flips: IntPair
    polled: tuple[bool, bool]
    robust_z: float
    fits_model: bool
    inflation: float
    drift: float
    seasonal_estimate: FloatPair | None


class Edge(Struct, frozen=True):
    test_result: PairTest
    score: float
    information: float
    max_evidence: float
    cycles: Literal["agree", "disagree", "too little data"] | None
    retest_deadline: IntPair | None  # flip counts of the two sites
    confirmed: bool
    was_confirmed: bool
    published_interval: FloatPair
    coupling_bound: float
    is_noise_artifact: bool


class Rejection(Struct, frozen=True):
    retest_deadline: IntPair
    reopening_z: float
    max_coupling: float
    z: float


class Duplicate(Struct, frozen=True):
    primary_site: int
    duplicate_site: int
    coupling: float
    error: float
    flip_count: int


class TagGroup(Struct, frozen=True):
    sites: tuple[int, ...]
    is_exclusive: bool
    successors: dict[int, int]
    turnover: int


class EdgeTable(Struct, frozen=True):
    edges: Mapping[IntPair, Edge]
    rejections: Mapping[IntPair, Rejection]
    retraction_counts: dict[IntPair, int]
    initial_site_count: int
    duplicates: Mapping[int, Duplicate]
    duplicate_deadlines: dict[IntPair, IntPair]  # when each pair is next tested for duplication
    suspended_edges: Mapping[int, Mapping[IntPair, Edge]]  # by faulty site
    fault_neighbours: dict[int, list[int]]
    pass_rate: float
    max_pass_rate: float
    tag_groups: Mapping[int, TagGroup] = field(default_factory=dict)  # by lowest site


class LogRatio(Struct, frozen=True):
    log_ratio: float
    error: float
    max_bias: float


class Arrow(Struct, frozen=True):
    confirmed: bool
    evidence: float
    on: LogRatio
    off: LogRatio
    triggers: Sequence[Trigger]


class DwellDiagnosis(Struct, frozen=True):
    site: int
    kind: Literal["regular", "bursty", "chattering", "stuck"]
    state: int
    size: float


class CouplingChange(Struct, frozen=True):
    merge_until: float
    covariate_count: int
    asymmetric_sites: list[int]
    pair_count: int
    is_fully_reported: bool


class ValueRange(Struct, frozen=True):
    low: float
    high: float
    change_count: int
    latest_time: float


class Fault(Struct, frozen=True):
    kind: FaultKind
    site: int
    start_time: float
    sites: list[int]  # with link, coefficients and clock: the site's model before the fault
    link: str
    coefficients: Array
    clock: float
    rates: FloatPair
    position: int
    suppressed_until: float | None


class Monitoring(Struct, frozen=True):
    silence_starts: dict[int, float]
    past_silences: dict[int, list[FloatPair]]
    # By source, target and their states: the start time, the span and horizon of the trials, and
    # each parameter's range and number of changes.
    trigger_regimes: dict[
        tuple[int, int, bool, bool], tuple[float, FloatPair, dict[str, tuple[float, float, int]]]
    ]
    # By chattering site: the start time and the rate.
    chatter: dict[int, FloatPair] = {}
    past_chatter: dict[int, list[FloatPair]] = {}


class Driver(Struct, frozen=True):
    couplings: dict[int, float]
    mean_dwell: float
    evidence: float
    clearest_pair: IntPair
    links: dict[IntPair, FloatPair | None]
    has_bursts: bool = False
    confirmed: bool = True


class SharedEvent(Struct, frozen=True):
    couplings: dict[int, float]
    max_delay: float
    evidence: float
    confirmed: bool


class Engine(Struct, frozen=True):
    log: EventLog
    models: Sequence[SiteModel]
    excluded_sites: set[int]
    regime_starts: dict[int, float]
    edge_table: EdgeTable
    arrows: Mapping[int, Mapping[int, Arrow]]  # by target, then by source
    decided_flip_counts: Array
    decided_states: Array
    dwell_diagnoses: Sequence[DwellDiagnosis]
    coupling_changes: Mapping[int, CouplingChange]
    field_ranges: Mapping[int, ValueRange]
    clock_ranges: Mapping[int, ValueRange]
    faults: Mapping[int, Fault]
    fault_durations: dict[int, list[float]]
    non_ising_sites: set[int]
    simultaneous_pairs: dict[IntPair, FloatPair]
    drivers: Sequence[Driver] = ()
    monitoring: Monitoring | None = None
    shared_events: Sequence[SharedEvent] = ()


class Estimator(Struct, frozen=True):
    settings: Settings
    timeline: Timeline
    encoder: Encoder
    filters: Filters
    engine: Engine
    unreported: Sequence[Update]
    events: Sequence[Update]
