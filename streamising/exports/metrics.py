"""The graph and the input counts in the Prometheus text format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args, get_type_hints

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamising.common.types import EPOCH_SECONDS_RANGE
from streamising.exports.names import build_site_labels
from streamising.exports.tuning import MAX_LABELLED_SERIES, MAX_METRIC_LABEL_LENGTH
from streamising.results.check import Check
from streamising.results.graph import Graph
from streamising.results.update import Anomaly

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_GAUGE_COUNT_KEYS = ("sites", "held", "waiting")
_LABEL_VALUES = {
    "edges": ("confirmed", "likely"),
    "arrows": ("confirmed", "likely"),
    "anomalies": get_args(get_type_hints(Anomaly)["what"]),
    "model_checks": get_args(get_type_hints(Check)["kind"]),
}


def render_metrics(graph: Graph, counts: Mapping[str, Any]) -> bytes:
    """Render ``graph`` and ``counts``, which is ``Watcher.input`` or the ``input`` of a replay."""
    registry = CollectorRegistry()
    registry.register(_GraphCollector(graph, counts))
    return generate_latest(registry)


@dataclass(eq=False)
class _GraphCollector(Collector):
    graph: Graph
    counts: Mapping[str, Any]

    def collect(self) -> Iterator[Metric]:
        yield from _collect_totals(self.graph)
        yield from _collect_site_metrics(self.graph)
        yield from _collect_input_counts(self.counts)


def _build_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"streamising_{name}", help_text, value)


def _count_by_label(name: str, help_text: str, label: str, values: Iterable[str]) -> Metric:
    """Count ``values``, including zero counts, because an alert cannot use an absent series."""
    family = GaugeMetricFamily(f"streamising_{name}", help_text, labels=[label])
    for value, count in (dict.fromkeys(_LABEL_VALUES[name], 0) | Counter(values)).items():
        family.add_metric([value], count)
    return family


def _collect_totals(graph: Graph) -> Iterator[Metric]:
    for name, links in (("edges", graph.likely), ("arrows", graph.arrows)):
        certainties = ["confirmed" if link.confirmed else "likely" for link in links]
        yield _count_by_label(name, f"Confirmed and likely {name}.", "certainty", certainties)
    faults = [summary.anomaly for summary in graph.sites.values() if summary.anomaly]
    yield _count_by_label("anomalies", "Active sensor faults.", "kind", faults)
    check_kinds = [check.kind for check in graph.checks]
    yield _count_by_label("model_checks", "Failed model checks.", "kind", check_kinds)
    yield _build_gauge("latent_causes", "Inferred unreported causes.", len(graph.latent_causes))
    yield _build_gauge("sites", "Sites in the graph.", len(graph.sites))
    yield _build_gauge("undersampled_sites", "Sites with too few flips.", len(graph.undersampled))
    yield _build_gauge("hiding_coupling", "Bound on any unconfirmed coupling.", graph.hiding)
    event_times = {"change" if event.change else "anomaly": event.time for event in graph.events}
    for name, time in {"decision": graph.time, **event_times}.items():
        seconds = time.timestamp() if isinstance(time, datetime) else time
        if seconds is not None and EPOCH_SECONDS_RANGE[0] < seconds < EPOCH_SECONDS_RANGE[1]:
            help_text = f"The feed's time at the latest {name}."
            yield _build_gauge(f"last_{name}_timestamp_seconds", help_text, seconds)


def _collect_site_metrics(graph: Graph) -> Iterator[Metric]:
    labels = build_site_labels(graph, MAX_METRIC_LABEL_LENGTH)
    help_text = f"Couplings of the {MAX_LABELLED_SERIES} confirmed edges with the most evidence."
    couplings = GaugeMetricFamily("streamising_edge_coupling", help_text, labels=["a", "b"])
    for edge in graph.edges[:MAX_LABELLED_SERIES]:
        couplings.add_metric(sorted([labels[edge.a], labels[edge.b]]), edge.coupling)
    help_text = f"1 for each active sensor fault, for up to {MAX_LABELLED_SERIES} sites."
    anomalies = GaugeMetricFamily("streamising_site_anomaly", help_text, labels=["site", "kind"])
    faults = [[labels[name], site.anomaly] for name, site in graph.sites.items() if site.anomaly]
    for site_and_kind in faults[:MAX_LABELLED_SERIES]:
        anomalies.add_metric(site_and_kind, 1)
    yield from (couplings, anomalies)


def _collect_input_counts(counts: Mapping[str, Any]) -> Iterator[Metric]:
    for key, count in counts.items():
        name = "streamising_input_" + re.sub(r"\W", "_", key, flags=re.ASCII)
        help_text = f"The input's count of {key}."
        if isinstance(count, Mapping):
            label = "site" if key.endswith("_by_site") else "outcome"
            family = CounterMetricFamily(name, help_text, labels=[label])
            for outcome, outcome_count in count.items():
                family.add_metric([str(outcome)], outcome_count)
            yield family
        else:
            family_type = GaugeMetricFamily if key in _GAUGE_COUNT_KEYS else CounterMetricFamily
            yield family_type(name, help_text, count)
