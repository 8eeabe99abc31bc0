"""Converts the comparison of two recordings to the JSON document that the page renders."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from streamising.difference import Change, Difference
from streamising.exports.names import shorten_names
from streamising.web.encoding import Document, round_number
from streamising.web.health import build_note, build_sufficiency_note, build_unused_rows_note
from streamising.web.picture import PictureBuilder
from streamising.web.series import SiteIndices, index_sites
from streamising.web.tuning import MAX_LABEL_LENGTH


def build_diff_document(
    diff: Difference, names: Sequence[str], inputs: Sequence[Document], summary: Sequence[str]
) -> Document:
    """Build the report of the two recordings ``names``. ``inputs`` holds each file's row counts."""
    indices = index_sites(diff.sites)
    site_names = [str(site) for site in diff.sites]
    labels = shorten_names(site_names, MAX_LABEL_LENGTH)
    row_counts: Counter[str] = Counter()
    for counts in inputs:
        row_counts.update(counts["unused"], rows=counts["rows"], used=counts["used"])
    unpaired_count = len(diff.only_before) + len(diff.only_after)
    problem = f"{unpaired_count:,} excluded, as present in only one recording"
    bound = "Not enough data yet: a change of any size could have been missed."
    if math.isfinite(diff.hiding):
        bound = f"A change as large as {diff.hiding:.2f} could have been missed."
    view = {
        "kind": "diff",
        "title": f"Before: {names[0]}. After: {names[1]}.",
        "alpha": diff.alpha,
        "hiding": round_number(diff.hiding),
        "undersampledCount": len(diff.undersampled),
        "sites": [{"name": name, "label": labels[name]} for name in site_names],
        "links": [_build_link(change, indices) for change in diff.changes],
        "brokenLinks": [],
        "latentCauses": [],
        "events": list(_build_events(diff, indices)),
        "health": [
            build_note("Input", summary, problem if unpaired_count else None),
            build_unused_rows_note(row_counts),
            build_sufficiency_note(bound, diff.undersampled),
        ],
    }
    return {"view": view | {"picture": PictureBuilder().build_picture(view)}}


def _build_link(change: Change, indices: SiteIndices) -> Document:
    return {
        "a": indices[change.a],
        "b": indices[change.b],
        "confirmed": True,
        "sign": 1 if change.difference > 0 else -1,
        "size": round_number(abs(change.difference)),
        "unit": "change",
        "directionCount": 0,
        "arrows": [],
        "estimate": round_number(change.difference),
        "evidence": round_number(abs(change.z)),
        **{key: round_number(getattr(change, key)) for key in ("before", "after", "low", "high")},
    }


def _build_events(diff: Difference, indices: SiteIndices) -> Iterator[Document]:
    for change in diff.fields:
        state = "on" if change.difference > 0 else "off"
        values = f"({change.before:+.2f} to {change.after:+.2f})"
        sentence = f"the field of {change.site} moved towards {state} {values}"
        yield {"kind": "changed", "sentenceParts": [sentence], "sites": [indices[change.site]]}
    for trigger in diff.triggers:
        sites = [indices[trigger.source], indices[trigger.target]]
        yield {"kind": "changed", "sentenceParts": [trigger.sentence], "sites": sites}
    for site in diff.rewired:
        sentence = f"{site} was rewired: three or more of its links changed"
        yield {"kind": "changed", "sentenceParts": [sentence], "sites": [indices[site]]}
    if diff.changed_groups:
        sentence = f"links changed in the groups {', '.join(diff.changed_groups)}"
        yield {"kind": "changed", "sentenceParts": [sentence], "sites": []}
