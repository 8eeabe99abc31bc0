"""The time series of a link: an edge's coupling, a state effect's ratios, or a trigger's values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np

from streamising.common.arrays import Flags, Ints
from streamising.common.types import Site
from streamising.results.arrow import Arrow
from streamising.results.graph import Edge, Graph
from streamising.results.trigger import Trigger
from streamising.results.update import Change

Unit = Literal["coupling", "on", "off", "delay", "probability", "inhibition", "window"]
SiteIndices = Mapping[Site, int]
_UNITS = get_args(Unit)
_SITE_BITS, _UNIT_BITS, _TRIGGER_BITS = 24, 3, 2


class SeriesPoint(NamedTuple):
    key: int
    unit: Unit
    estimate: float
    low: float
    high: float
    evidence: float


class SeriesId(NamedTuple):
    a: int
    b: int
    unit: Unit
    trigger_code: int = 0
    """Twice the source's state plus the target's, or the trigger's rank if it has no states."""


VALUE_FIELDS = SeriesPoint._fields[2:]


def index_sites(sites: Iterable[Site]) -> SiteIndices:
    """Number ``sites``. A graph lists sites by first report, so its indices never change."""
    return {site: index for index, site in enumerate(sites)}


def format_pair_key(a: int, b: int) -> str:
    return f"{min(a, b)}-{max(a, b)}"


def encode_series_key(a: int, b: int, unit: Unit = "coupling", trigger_code: int = 0) -> int:
    """Pack a ``SeriesId`` into an integer that JavaScript represents exactly."""
    if unit == "coupling" and a > b:
        a, b = b, a
    key = (a << _SITE_BITS | b) << _UNIT_BITS | _UNITS.index(unit)
    return key << _TRIGGER_BITS | trigger_code


def decode_series_key(key: int) -> SeriesId:
    key, trigger_code = divmod(key, 1 << _TRIGGER_BITS)
    key, unit_index = divmod(key, 1 << _UNIT_BITS)
    return SeriesId(*divmod(key, 1 << _SITE_BITS), _UNITS[unit_index], trigger_code)


def match_pair(keys: Ints, pair: tuple[int, int]) -> Flags:
    """Return which of ``keys`` belong to the two sites in ``pair``, in either direction."""
    a, b = pair
    return np.isin(keys >> _UNIT_BITS + _TRIGGER_BITS, [a << _SITE_BITS | b, b << _SITE_BITS | a])


def encode_change_key(a: int, b: int, change: Change) -> int:
    """Return the key of the series to which ``change`` of the link from ``a`` to ``b`` applies."""
    if change.what == "delay" or change.what == "probability":
        return encode_series_key(a, b, change.what, _encode_trigger(change, 0))
    return encode_series_key(a, b)


def _encode_trigger(trigger: Trigger | Change, rank: int) -> int:
    if trigger.source_state is None:
        return rank
    return 2 * trigger.source_state + bool(trigger.target_state)


def build_edge_point(edge: Edge, indices: SiteIndices) -> SeriesPoint:
    key = encode_series_key(indices[edge.a], indices[edge.b])
    return SeriesPoint(key, "coupling", edge.coupling, edge.low, edge.high, edge.evidence)


def compute_delay_seconds(arrow: Arrow, rank: int = 0) -> tuple[float, float, float]:
    """Return the median, 5th and 95th percentile of the delay of ``arrow.triggers[rank]``."""
    trigger, scale = arrow.triggers[rank], arrow.seconds_per_unit
    return scale * trigger.delay, scale * trigger.delay_low, scale * trigger.delay_high


def build_arrow_points(arrow: Arrow, indices: SiteIndices) -> Iterator[SeriesPoint]:
    """Yield each trigger's lags in seconds and its strength, or else the two rate ratios."""

    def build_point(unit: Unit, code: int, values: tuple[float, float, float]) -> SeriesPoint:
        key = encode_series_key(indices[arrow.source], indices[arrow.target], unit, code)
        return SeriesPoint(key, unit, *values, arrow.evidence)

    for rank, trigger in enumerate(arrow.triggers[: 1 << _TRIGGER_BITS]):
        code, delays = _encode_trigger(trigger, rank), compute_delay_seconds(arrow, rank)
        if trigger.is_inhibitory:
            yield build_point("window", code, delays)
            yield build_point("inhibition", code, (trigger.rate_ratio,) * 3)
        else:
            yield build_point("delay", code, delays)
            yield build_point("probability", code, (trigger.probability,) * 3)
    if not arrow.triggers:
        yield build_point("on", 0, (arrow.on_ratio, arrow.on_low, arrow.on_high))
        yield build_point("off", 0, (arrow.off_ratio, arrow.off_low, arrow.off_high))


def iter_series_points(graph: Graph) -> Iterator[SeriesPoint]:
    """Yield the points of every edge and arrow, except the state effects of a confirmed edge."""
    indices = index_sites(graph.sites)
    yield from (build_edge_point(edge, indices) for edge in graph.likely)
    confirmed = {pair for edge in graph.edges for pair in ((edge.a, edge.b), (edge.b, edge.a))}
    for arrow in graph.arrows:
        if arrow.triggers or (arrow.source, arrow.target) not in confirmed:
            yield from build_arrow_points(arrow, indices)
