"""Sites and links as flat attributes, so that GraphML, DOT and CSV use the same names."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from streamising.common.types import Site
from streamising.results.arrow import Arrow
from streamising.results.graph import Edge, Graph
from streamising.results.trigger import Trigger

Attributes = dict[str, str | int | float]
_LinkRecord = tuple[Site, Site, Attributes]
EDGE_FIELDS = ("coupling", "low", "high", "evidence")
RATIO_FIELDS = ("on_ratio", "on_low", "on_high", "off_ratio", "off_low", "off_high")
_TRIGGER_NUMBERS = (
    *("delay", "delay_low", "delay_high", "probability"),
    *("explained_fraction", "rate_ratio"),
)
TRIGGER_FIELDS = ("source_state", "target_state", *_TRIGGER_NUMBERS, "count")
CAUSE_FIELDS = ("latent_cause", "latent_coupling", "latent_time_scale")


def build_site_attributes(graph: Graph, site: Site, labels: Mapping[Site, str]) -> Attributes:
    if (summary := graph.sites.get(site)) is None:
        return {}
    anomaly: Attributes = {"anomaly": summary.anomaly} if summary.anomaly else {}
    numbers = _get_finite_fields(summary, "field", "low", "high", "clock")
    return {
        "flips": int(summary.flips),
        **numbers,
        **anomaly,
        **_describe_cause(graph, site, labels),
    }


def _describe_cause(graph: Graph, site: Site, labels: Mapping[Site, str]) -> Attributes:
    """Return the attributes of the site's latent cause with the most evidence, if it has one."""
    for cause in graph.latent_causes:
        if site in cause.sites:
            summary = replace(cause, sites=tuple(labels[k] for k in cause.sites)).summary
            values = summary, cause.couplings[cause.sites.index(site)], cause.time_scale
            return dict(zip(CAUSE_FIELDS, values, strict=True))
    return {}


def iter_link_attributes(
    graph: Graph, labels: Mapping[Site, str], *, has_trigger_attributes: bool = True
) -> Iterator[_LinkRecord]:
    """Yield the two endpoints and the attributes of each edge, then of each arrow.

    With ``has_trigger_attributes``, an arrow has ``trigger1_delay``, ``trigger2_delay`` and so on.
    """
    for edge in graph.likely:
        cycles: Attributes = {"cycles": edge.cycles} if edge.cycles else {}
        yield edge.a, edge.b, _build_link_attributes("edge", edge, *EDGE_FIELDS) | cycles
    for arrow in graph.arrows:
        effects = _label_arrow(arrow, labels).effects
        attributes = _build_link_attributes("arrow", arrow, "evidence", *RATIO_FIELDS)
        attributes["effect"] = effects[0]
        if arrow.triggers:
            attributes |= _get_finite_fields(arrow, "delay", "seconds_per_unit")
        if has_trigger_attributes:
            for number, trigger in enumerate(arrow.triggers, 1):
                values = _build_trigger_attributes(trigger) | {"effect": effects[number - 1]}
                attributes |= {f"trigger{number}_{name}": value for name, value in values.items()}
        yield arrow.source, arrow.target, attributes


def iter_trigger_attributes(graph: Graph, labels: Mapping[Site, str]) -> Iterator[_LinkRecord]:
    """Yield the source, the target and the attributes of each trigger of each arrow."""
    for arrow in graph.arrows:
        shared = _build_link_attributes("trigger", arrow, "seconds_per_unit")
        effects = _label_arrow(arrow, labels).effects
        for trigger, effect in zip(arrow.triggers, effects, strict=False):
            attributes = shared | _build_trigger_attributes(trigger) | {"effect": effect}
            yield arrow.source, arrow.target, attributes


def _label_arrow(arrow: Arrow, labels: Mapping[Site, str]) -> Arrow:
    return replace(arrow, source=labels[arrow.source], target=labels[arrow.target])


def _build_trigger_attributes(trigger: Trigger) -> Attributes:
    states = {"source_state": trigger.source_state, "target_state": trigger.target_state}
    return {
        **{name: "on" if state else "off" for name, state in states.items() if state is not None},
        **_get_finite_fields(trigger, *_TRIGGER_NUMBERS),
        "count": int(trigger.count),
    }


def _build_link_attributes(kind: str, link: Edge | Arrow, *field_names: str) -> Attributes:
    certainty = "confirmed" if link.confirmed else "likely"
    return {"kind": kind, "certainty": certainty, **_get_finite_fields(link, *field_names)}


def _get_finite_fields(source: object, *field_names: str) -> dict[str, float]:
    """Omit NaN and infinity: programs write them differently, but all accept a missing value."""
    values = {name: float(getattr(source, name)) for name in field_names}
    return {name: value for name, value in values.items() if math.isfinite(value)}
