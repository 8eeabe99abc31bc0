"""Converts a recorded sample to the JSON documents that the page renders."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import zip_longest

from streamising.common.formatting import format_durations, format_time
from streamising.exports.edge_styles import compute_trigger_sign, compute_trigger_strength
from streamising.exports.effects import describe_effects
from streamising.exports.names import build_site_labels
from streamising.ingest.timeline import read_time
from streamising.results.arrow import Arrow
from streamising.results.graph import Edge, Graph
from streamising.results.latent_cause import LatentCause
from streamising.results.update import Update
from streamising.web import series, tuning
from streamising.web.broken_links import find_broken_links
from streamising.web.encoding import Document, encode_time, round_number
from streamising.web.evidence import build_evidence
from streamising.web.health import build_health_notes
from streamising.web.incidents import build_incidents
from streamising.web.picture import PictureBuilder
from streamising.web.recorder import Recorder, Sample
from streamising.web.series import SiteIndices

_STATE_NAMES = "off", "on", "unknown"
_TRANSITION_NAMES = {True: "on", False: "off", None: "flip"}


def build_view(title: str, sample: Sample) -> Document:
    graph, indices = sample.graph, series.index_sites(sample.graph.sites)
    return {
        "kind": "graph",
        "title": title,
        **_encode_times(sample),
        "runCount": sample.counts.get("runs", 1),
        "flipCount": sample.counts.get("flips", 0),
        "alpha": sample.alpha,
        "signed": sample.has_signs,
        "hiding": round_number(graph.hiding),
        "isMostlyDirected": graph.is_mostly_directed,
        "undersampledCount": len(graph.undersampled),
        "failedCheckCount": len(graph.checks),
        "sites": list(_build_sites(sample)),
        "links": list(_build_links(graph, indices, sample.has_signs)),
        "brokenLinks": [_build_broken_link(x, indices) for x in find_broken_links(graph).values()],
        "latentCauses": [_build_latent_cause(cause, indices) for cause in graph.latent_causes],
        "events": [
            _build_event(update, indices) | {"run": run}
            for update, run in zip_longest(graph.events, sample.event_runs[: len(graph.events)])
        ],
        "health": build_health_notes(sample),
    }


def build_status(recorder: Recorder) -> Document:
    """Return the values that change between decisions. This is also the body of ``/healthz``."""
    idle_seconds, lag = recorder.idle_seconds, recorder.lag
    return {
        "phase": recorder.get_phase(),
        "rate": round_number(recorder.flip_rate),
        "quiet": None if idle_seconds is None else round(idle_seconds),
        "lag": None if lag is None else round(lag, 1),
        "held": recorder.latest.counts.get("held", 0),
    }


def build_report_document(recorder: Recorder) -> Document:
    sample = recorder.latest
    view = build_view(recorder.title, sample)
    view["picture"] = PictureBuilder().build_picture(view)
    incidents = build_incidents(sample, is_live=False)
    return {"view": view, "evidence": build_evidence(sample), "incidents": incidents}


def _encode_times(sample: Sample) -> Document:
    settings = sample.time_settings
    time = sample.graph.time if settings.end_time is None else settings.end_time
    return {
        "time": None if time is None else encode_time(time),
        "timeZone": settings.zone,
        "hasLocalTimes": isinstance(time, datetime) and not (time.tzinfo or settings.in_utc),
    }


def _build_sites(sample: Sample) -> Iterator[Document]:
    states = sample.activity.states.tolist()
    labels = build_site_labels(sample.graph, tuning.MAX_LABEL_LENGTH)
    for index, summary in enumerate(sample.graph.sites.values()):
        state = _STATE_NAMES[states[index]]
        yield {
            "name": str(summary.site),
            "label": labels[summary.site],
            "flipCount": summary.flips,
            "state": state if sample.has_signs or state == "unknown" else None,
            "anomaly": summary.anomaly,
        }


def _build_broken_link(event: Update, indices: SiteIndices) -> Document:
    document = _build_event(event, indices)
    is_directed = event.change is not None and event.change.what == "probability"
    ends = dict(zip("ab", document["sites"], strict=True))
    return {**ends, "directionCount": int(is_directed), "sentenceParts": document["sentenceParts"]}


def _build_links(graph: Graph, indices: SiteIndices, has_signs: bool) -> Iterator[Document]:
    """Yield one link for each pair that has an edge, an arrow or both."""
    edges = {frozenset((edge.a, edge.b)): edge for edge in graph.likely}
    arrows = defaultdict(list)
    for arrow in sorted(graph.arrows, key=lambda arrow: not arrow.confirmed):
        arrows[frozenset((arrow.source, arrow.target))].append(arrow)
    asymmetric = {frozenset(c.sites) for c in graph.checks if c.kind == "not_reversible"}
    for pair in dict.fromkeys([*edges, *arrows]):
        edge, pair_arrows = edges.get(pair), arrows.get(pair, [])
        link = _build_link(edge, pair_arrows, pair in asymmetric, indices)
        for part in () if has_signs else (link, *link["arrows"]):
            part["sign"] = 0
        yield link


def _build_link(
    edge: Edge | None, arrows: list[Arrow], is_asymmetric: bool, indices: SiteIndices
) -> Document:
    """Take the link's values from ``edge``, unless only an arrow is confirmed."""
    documents = [_build_arrow(arrow, indices) for arrow in arrows]
    if edge and (edge.confirmed or not any(arrow.confirmed for arrow in arrows)):
        link = _build_edge(edge, indices)
    else:
        link = {key: value for key, value in documents[0].items() if key != "effects"}
    # An unconfirmed arrow does not set the direction of a confirmed link.
    shown_arrows = [arrow for arrow in arrows if arrow.confirmed == link["confirmed"]]
    if edge and len(shown_arrows) == 1 and not is_asymmetric and not shown_arrows[0].triggers:
        # One arrow of a symmetric edge is always detected first, which implies no direction.
        is_one_way = len(arrows) == 1 and arrows[0].evidence > tuning.ONE_WAY_EVIDENCE
        shown_arrows = shown_arrows if is_one_way or link["unit"] != "coupling" else []
    if len(shown_arrows) == 1:
        link |= {"a": indices[shown_arrows[0].source], "b": indices[shown_arrows[0].target]}
    cycles = edge.cycles if edge else None
    return link | {"directionCount": len(shown_arrows), "cycles": cycles, "arrows": documents}


def _build_edge(edge: Edge, indices: SiteIndices) -> Document:
    return {
        "a": indices[edge.a],
        "b": indices[edge.b],
        "confirmed": edge.confirmed,
        "sign": 1 if edge.coupling > 0 else -1,
        "size": round_number(abs(edge.coupling)),
        **_encode_point(series.build_edge_point(edge, indices)),
    }


def _build_arrow(arrow: Arrow, indices: SiteIndices) -> Document:
    sign, size = _compute_sign_and_size(arrow)
    points = list(series.build_arrow_points(arrow, indices))
    return {
        "a": indices[arrow.source],
        "b": indices[arrow.target],
        "confirmed": arrow.confirmed,
        "sign": sign,
        "size": round_number(size),
        **_encode_point(points[0] if arrow.triggers else max(points, key=_compute_ratio_bound)),
        "effects": _format_effects(arrow),
        "trigger": _build_trigger(arrow) if arrow.triggers else None,
    }


def _encode_point(point: series.SeriesPoint) -> Document:
    values = {name: round_number(getattr(point, name)) for name in series.VALUE_FIELDS}
    return {"series": point.key, "unit": point.unit, **values}


def _build_latent_cause(cause: LatentCause, indices: SiteIndices) -> Document:
    sites = [indices[site] for site in cause.sites]
    return {"sites": sites, "sentence": f"S{cause.sentence[1:]}."}


def _format_effects(arrow: Arrow) -> list[str]:
    """Capitalize only the state effect: a trigger's sentence starts with a site name."""
    sentences, trigger_count = describe_effects(arrow), len(arrow.triggers)
    return sentences[:trigger_count] + [x[0].upper() + x[1:] for x in sentences[trigger_count:]]


def _build_trigger(arrow: Arrow) -> Document:
    """Return the values of the strongest trigger, for the table of links."""
    trigger, seconds = arrow.triggers[0], series.compute_delay_seconds(arrow)
    (delay, low, high), unit = format_durations(seconds)
    lags_text, median_text = f"{low} to {high} {unit}", f"{delay} {unit} ({low} to {high})"
    states = trigger.source_state, trigger.target_state
    return {
        "transitions": " → ".join(_TRANSITION_NAMES[state] for state in states),
        "delay": round_number(seconds[0]),
        "delayText": lags_text if trigger.is_inhibitory else median_text,
        "probability": round_number(trigger.probability),
        "rateRatio": round_number(trigger.rate_ratio),
    }


def _compute_ratio_bound(ratio: series.SeriesPoint) -> float:
    """Return the factor by which the interval of ``ratio`` excludes 1."""
    if math.isnan(ratio.estimate):
        return -math.inf
    return max(ratio.low, 1 / ratio.high if ratio.high else math.inf)


def _compute_sign_and_size(arrow: Arrow) -> tuple[int, float]:
    """Return the effect on the coupling scale. The sign is 0 if both rates change similarly."""
    if arrow.triggers:
        return compute_trigger_sign(arrow.triggers[0]), compute_trigger_strength(arrow.triggers[0])
    ratios = arrow.on_ratio, arrow.off_ratio
    log_on, log_off = (math.log(ratio) if 0 < ratio < math.inf else 0.0 for ratio in ratios)
    largest = max(abs(log_on), abs(log_off))
    if abs(log_on - log_off) <= largest / 2:
        return 0, largest / 4
    return 1 if log_on > log_off else -1, abs(log_on - log_off) / 4


def _split_at_time(sentence: str, update: Update) -> list[str | float]:
    """Return the parts of ``sentence``, with the time that it quotes encoded for the page."""
    time = update.change.since if update.change else update.time
    if anomaly := update.anomaly:
        time = anomaly.since if anomaly.until is None else anomaly.until
    before, time_text, after = sentence.rpartition(format_time(time))
    return [before, encode_time(time), after] if time_text else [sentence]


def _build_event(update: Update, indices: SiteIndices) -> Document:
    sites = [indices[site] for site in (update.a, update.b, update.site) if site is not None]
    kind, _, sentence = update.sentence.partition(": ")
    return {
        "kind": "recovered" if update.anomaly and update.anomaly.until is not None else kind,
        "seconds": read_time(update.time)[0],
        "time": encode_time(update.time),
        "sentenceParts": _split_at_time(sentence, update),
        "sites": sites,
    }
