"""``diff``, which compares two recordings and returns their confirmed differences."""

import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import combinations, permutations
from typing import Any

import numpy as np

from streamising.common.arrays import Floats
from streamising.common.pairs import order_pair
from streamising.common.progress import ProgressCallback, ignore_progress, split_progress
from streamising.common.types import Site, Time
from streamising.difference import inputs, tuning
from streamising.difference.decision import ChangeSelector
from streamising.difference.direct import compute_direct_path
from streamising.difference.groups import Groups, resolve_groups
from streamising.difference.norms import Norm, validate_norm
from streamising.difference.recordings import FlipRecording, RecordingPair, build_recording
from streamising.difference.result import Change, Difference, DirectPath, FieldChange, PathStep
from streamising.difference.screening import CorrelationScreen
from streamising.difference.triggers import find_trigger_changes
from streamising.errors import InputError

_SIDES = "before", "after"


def diff(
    before: Any,
    after: Any = None,
    *,
    split: Time | None = None,
    norm: Norm | None = None,
    groups: Groups | None = None,
    strength: float | None = None,
    alpha: float = 0.05,
    min_change: float = 0.05,
    debounce: float | timedelta | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Difference:
    """Find the couplings, fields and triggers that differ between two recordings of one system.

    Args:
        before, after: Each a ``LogReader``, a tuple of times, sites and states, or snapshots: a
            ``Snapshots``, a matrix, or a data frame with one column per site.
        split: Instead of ``after``, the time at which the second period of ``before`` begins.
        norm: Also run the direct estimator, which assumes a few changed edges (``"l1"``), changed
            blocks of sites (``"group"``), or a few rewired sites (``"node"``).
        groups: For the group norm, each block's name and its sites or patterns.
        strength: The direct estimator's λ, in units of its noise level. The default is 1.
        alpha: The accepted probability of reporting any false change.
        min_change: Smaller changes are never reported.
        debounce: In a log, a state that lasts less than this is dropped.
        progress: Called with the completed fraction, from 0 to 1.
    """
    _validate_options(norm, groups, strength)
    if not 1e-12 <= alpha < 1:
        raise InputError(f"alpha is {alpha}. Use a probability between 1e-12 and 1, such as 0.05.")
    if not 0 <= min_change < math.inf:
        raise InputError(f"min_change is {min_change}. Use a size of 0 or more, such as 0.05.")
    sources = inputs.read_sources(before, after, split)
    observed = [inputs.find_observed_sites(source) for source in sources]
    shared = set(observed[0]) & set(observed[1])
    # A stuck sensor hides its site in one recording only, so its neighbours would appear coupled.
    stuck = inputs.find_stuck_sites(*sources), inputs.find_stuck_sites(*sources[::-1])
    sites = [site for site in observed[0] if site in shared - {*stuck[0], *stuck[1]}]
    if len(sites) < 2:
        raise InputError(
            f"The recordings share fewer than two sites: the first has {observed[0][:3]} and the "
            f"second {observed[1][:3]}, among others. Give a site the same name in both."
        )
    blocks = resolve_groups(sites, groups) if norm == "group" else {}
    weights = [
        isinstance(source, inputs.ReportLog) * tuning.LOG_PROGRESS_WEIGHT for source in sources
    ]
    *side_callbacks, test_progress = split_progress(progress, [*weights, 1])
    first, second = (
        build_recording(sources[k], sites, debounce, side_callbacks[k]) for k in (0, 1)
    )
    screen = CorrelationScreen((first, second))
    notes = _build_notes((first, second), stuck, lacks_groups=norm == "group" and not blocks)
    direct, estimate = None, np.zeros((len(sites), len(sites)))
    if norm:
        tables = first.spins, second.spins
        path, warning = compute_direct_path(*tables, norm, list(blocks.values()), strength or 1.0)
        notes += [f"{warning} The listed changes do not depend on it."] if warning else []
        estimate = path[-1].couplings if path else estimate
        screen.add_candidates(estimate)
        named_blocks = {name: [sites[index] for index in block] for name, block in blocks.items()}
        steps = [PathStep(step.strength, _list_selected(step.couplings, sites)) for step in path]
        direct = DirectPath(norm, named_blocks, steps)

    selector = ChangeSelector((first, second), screen, alpha, min_change, test_progress)
    if norm == "group":
        changed_blocks = filter(selector.has_change_within, blocks.values())
        selector.retest_family(pair for block in changed_blocks for pair in combinations(block, 2))
    elif norm != "l1":
        hub_pairs = ((hub, site) for hub in selector.find_hubs(2) for site in range(len(sites)))
        selector.retest_family(order_pair(a, b) for a, b in hub_pairs if a != b)
    detection_limit, undersampled = selector.compute_detection_limit()
    triggers = []
    if isinstance(first, FlipRecording) and isinstance(second, FlipRecording):
        triggers = list(find_trigger_changes(first, second, sites, alpha))
    progress(1.0)
    return Difference(
        changes=[
            Change(sites[a], sites[b], *summary, float(estimate[a, b]) if norm else None)
            for (a, b), summary in selector.summarize_changes(selector.changed_pairs)
        ],
        fields=[
            FieldChange(sites[a], *summary)
            for (a, _), summary in selector.summarize_changes(selector.changed_fields)
        ],
        rewired=[sites[index] for index in selector.find_hubs(tuning.REWIRED_CHANGE_COUNT)],
        changed_groups=[name for name in blocks if selector.has_change_within(blocks[name])],
        hiding=detection_limit,
        undersampled=[sites[index] for index in undersampled],
        sites=sites,
        only_before=[site for site in observed[0] if site not in shared],
        only_after=[site for site in observed[1] if site not in shared],
        kinds=(first.kind, second.kind),
        sizes=(first.size, second.size),
        alpha=alpha,
        direct=direct,
        notes=notes,
        triggers=triggers,
    )


def _validate_options(norm: Norm | None, groups: Groups | None, strength: float | None) -> None:
    if norm is not None:
        validate_norm(norm)
    if groups and norm != "group":
        raise InputError("Groups require the group norm. Add --norm group, or remove them.")
    if strength is not None and not (norm and 0 < strength < math.inf):
        raise InputError(f"strength (λ) is {strength}. It must be positive, and requires a norm.")


def _build_notes(
    recordings: RecordingPair, stuck_sites: Sequence[list[Site]], *, lacks_groups: bool
) -> list[str]:
    notes = [
        f"The oldest {recording.evicted_count:,} flips {side} did not fit in memory and are unused."
        for side, recording in zip(_SIDES, recordings, strict=True)
        if isinstance(recording, FlipRecording) and recording.evicted_count
    ]
    if lacks_groups:
        notes.append(
            "The site names imply no groups, so each pair is its own group, as under l1. "
            "Define blocks of sites with --group NAME=PATTERN,PATTERN."
        )
    return notes + [
        f"{site} does not flip {side}, but often does {other_side}. It was excluded from both."
        for (side, other_side), sites in zip(permutations(_SIDES), stuck_sites, strict=True)
        for site in sites
    ]


def _list_selected(couplings: Floats, sites: Sequence[Site]) -> list[tuple[Site, Site, float]]:
    pairs = np.argwhere(np.triu(couplings, 1)).tolist()
    selected = [(sites[a], sites[b], float(couplings[a, b])) for a, b in pairs]
    return sorted(selected, key=lambda row: -abs(row[2]))
