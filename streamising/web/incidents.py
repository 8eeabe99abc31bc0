"""The document of the timeline: the flips of every run, their causes, floods and predictions.

It identifies a flip by its rank among the flips that it lists.
"""

import math
from itertools import islice

import numpy as np

from streamising.common.arrays import Floats, Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT, STATE_MASK
from streamising.queries.flip_log import FlipLog, RunSlice
from streamising.queries.survey import Survey
from streamising.web import tuning
from streamising.web.encoding import Document, round_number
from streamising.web.recorder import Sample
from streamising.web.series import index_sites


def build_incidents(sample: Sample, *, is_live: bool) -> Document | None:
    """Return None if no site has flipped. A live document is smaller, and has a prediction."""
    if sample.flips is None or not (sample.flips.codes & FLIP_BIT).any():
        return None
    log, survey = sample.flips, Survey(sample.flips)
    limits = tuning.LIVE_LIMITS if is_live else tuning.FINAL_LIMITS
    flips = np.flatnonzero(log.codes & FLIP_BIT)[-limits.flip_count :]
    # The cost of an explanation grows with the number of sites.
    explanation_count = min(limits.explanation_count, limits.site_budget // len(log.graph.sites))
    ranks = np.full(len(log.codes) + 1, -1)  # the index -1 keeps the rank -1
    ranks[flips] = np.arange(len(flips))
    causes, fractions = survey.find_direct_causes(flips)
    is_cause_shown = (fractions >= tuning.MIN_CAUSE_FRACTION) & (causes >= 0)
    offsets = np.where(ranks[causes] < 0, -1, ranks[flips] - ranks[causes])
    floods = list(islice(survey.iter_floods(int(flips[0])), tuning.MAX_FLOODS + 1))
    floods = floods if sample.has_signs else []
    indices = index_sites(log.graph.sites)
    return {
        "flipCount": sample.counts.get("flips", len(flips)),
        "siteNames": [str(site) for site in log.graph.sites],
        "runs": [_build_run(run, log, flips) for run in log.run_slices if run.stop > flips[0]],
        **_encode_times(log, flips),
        "transitions": (2 * (log.codes[flips] >> SITE_SHIFT) + (log.codes[flips] & ON)).tolist(),
        # The distance back to the direct cause: 0 for none, and -1 if it is not listed.
        "causeOffsets": np.where(is_cause_shown, offsets, 0).tolist(),
        "causePercentages": np.rint(100 * fractions * is_cause_shown).astype(int).tolist(),
        "explanations": _build_explanations(survey, flips, ranks, explanation_count),
        "confirmedArrows": [
            (indices[x.source], indices[x.target]) for x in log.graph.arrows if x.confirmed
        ],
        "floods": _build_floods(survey, floods[: tuning.MAX_FLOODS], ranks, explanation_count),
        "hasMoreFloods": len(floods) > tuning.MAX_FLOODS,
        "prediction": _build_prediction(survey, log) if is_live else None,
    }


def _encode_times(log: FlipLog, flips: Ints) -> Document:
    """Encode the times on the joined axis as differences in ticks, which take few digits."""
    times = log.times[flips]
    mean_gap = (times[-1] - times[0]) / len(times) or 1.0
    tick = min(10.0 ** math.floor(math.log10(mean_gap) - 3), tuning.MAX_TICK)
    start = tick * round(times[0] / tick)
    ticks = np.rint((log.times - start) / tick)
    return {
        "start": start,
        "end": max(log.log.committed_time, start + tick * ticks[flips[-1]]),
        "tick": tick,
        "timeSteps": list(map(int, np.diff(ticks[flips], prepend=0).tolist())),
        "resets": _list_resets(log, flips, ticks),
    }


def _build_run(run: RunSlice, log: FlipLog, flips: Ints) -> Document:
    timeline = run.timeline
    return {
        "number": timeline.run_count or None,
        "firstFlip": int(flips.searchsorted(run.start)),
        "start": timeline.offset,
        "end": min(timeline.now, log.log.committed_time),
        "origin": timeline.origin,
        "secondsPerUnit": timeline.seconds_per_unit,
        "isDate": timeline.is_wall_clock,
    }


def _list_resets(log: FlipLog, flips: Ints, ticks: Floats) -> list[tuple[int, ...]]:
    """Return the next flip, site, tick and state of each other event, such as a first report."""
    indices = np.flatnonzero(log.codes & FLIP_BIT == 0)
    # Earlier events matter only if no flip before them is omitted.
    is_complete = not (log.codes[: flips[0]] & FLIP_BIT).any()
    indices = indices[is_complete | (indices > flips[0])]
    codes = log.codes[indices]
    columns = flips.searchsorted(indices), codes >> SITE_SHIFT, ticks[indices], codes & STATE_MASK
    return list(zip(*(map(int, column.tolist()) for column in columns), strict=True))


def _encode_root_causes(causes: list[tuple[int, float]], ranks: Ints) -> list[tuple[int, float]]:
    """Keep the likeliest cause, and those that are not negligible."""
    return [
        (int(ranks[flip]), round(probability, 3))
        for index, (flip, probability) in enumerate(causes)
        if not index or probability >= tuning.MIN_ROOT_PROBABILITY
    ]


def _build_explanations(survey: Survey, flips: Ints, ranks: Ints, count: int) -> list[Document]:
    """Explain the ``count`` most surprising flips, in that order."""
    surprises, documents = survey.compute_surprises(flips), []
    for rank in np.argsort(-surprises, kind="stable")[:count].tolist():
        if chain := survey.explain_flip(int(flips[rank])):
            document = {
                "flip": rank,
                "surprise": round_number(surprises[rank]),
                "steps": [(int(ranks[flip]), link) for flip, link in chain.steps],
                "rootCauses": _encode_root_causes(chain.root_causes, ranks),
            }
            documents.append(document)
    return documents


def _build_floods(
    survey: Survey, floods: list[Ints], ranks: Ints, alarm_budget: int
) -> list[Document]:
    """Explain the latest floods, while their alarms fit into ``alarm_budget``."""
    documents = []
    for alarms in floods:
        flood = survey.explain_flood(alarms) if len(alarms) <= alarm_budget else None
        alarm_budget -= len(alarms) if flood else 0
        document = {
            "alarms": ranks[alarms].tolist(),
            "rootCauses": flood and _encode_root_causes(flood.root_causes, ranks),
            "consequenceCount": flood and len(flood.consequences),
        }
        documents.append(document)
    return documents


def _build_prediction(survey: Survey, log: FlipLog) -> Document:
    horizon, unit = _choose_horizon(log), log.run_slices[-1].timeline.seconds_per_unit
    probabilities = np.array(list(survey.predict_flips(horizon).values()))
    sites = np.argsort(-probabilities, kind="stable")[: tuning.MAX_PREDICTED_SITES]
    sites = sites[probabilities[sites] >= tuning.MIN_PREDICTED_PROBABILITY]
    turns_on = log.log.pad_states(log.log.states, len(probabilities)) != ON
    columns = sites, probabilities[sites].round(3), turns_on[sites]
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    return {"horizon": round_number(horizon * unit), "sites": rows}


def _choose_horizon(log: FlipLog) -> float:
    """Return a duration that covers most confirmed delays, and a few flips of the feed."""
    delays = [x.delay_high for arrow in log.graph.arrows if arrow.confirmed for x in arrow.triggers]
    mean_gap = (log.times[-1] - log.times[0]) / np.count_nonzero(log.codes & FLIP_BIT) or 1.0
    horizon = max(tuning.HORIZON_FLIP_COUNT * mean_gap, 2 * np.median(delays or [0.0]))
    return float(f"{horizon:.1g}")
