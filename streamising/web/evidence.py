"""The document with the evidence for links: their histories, and their histograms of lags."""

from collections import defaultdict

from streamising.queries.lags import LagHistogram, build_lag_histograms
from streamising.results.arrow import Arrow
from streamising.web import tuning
from streamising.web.encoding import Document, round_number
from streamising.web.recorder import Sample
from streamising.web.series import format_pair_key, index_sites


def build_evidence(sample: Sample, pair: tuple[int, int] | None = None) -> Document:
    """Return the evidence for the sites in ``pair``, or by default for all links, by pair key."""
    return sample.history.to_document(pair) | {"histograms": _build_histograms(sample, pair)}


def _build_histograms(sample: Sample, pair: tuple[int, int] | None) -> Document:
    if sample.flips is None:
        return {}
    graph, histograms = sample.flips.graph, defaultdict[str, list[Document]](list)
    indices = index_sites(graph.sites)
    arrows = [
        arrow
        for arrow in sorted(graph.arrows, key=lambda arrow: not arrow.confirmed)
        if pair is None or {indices[arrow.source], indices[arrow.target]} == set(pair)
    ]
    for arrow in arrows[: tuning.MAX_HISTOGRAM_ARROWS]:
        a, b = indices[arrow.source], indices[arrow.target]
        histograms[format_pair_key(a, b)] += [
            {"a": a, "b": b, **_encode_histogram(histogram, arrow)}
            for histogram in build_lag_histograms(sample.flips, arrow, a, b)
        ]
    return histograms


def _encode_histogram(histogram: LagHistogram, arrow: Arrow) -> Document:
    return {
        "confirmed": arrow.confirmed,
        "sourceState": histogram.source_state,
        "targetState": histogram.target_state,
        "kind": histogram.kind,
        "caseCount": histogram.case_count,
        "maxLag": round_number(histogram.max_lag * arrow.seconds_per_unit),
        "counts": histogram.counts.tolist(),
        "baseline": histogram.baseline.round(2).tolist(),
        "fit": histogram.fit.round(2).tolist(),
    }
