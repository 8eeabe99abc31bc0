"""The evidence of ``method="cycles"``, which replaces that of the likelihood fit.

Algorithm 1's statistic, or Algorithm 2's matching, must support a pair. Algorithm 3 must too, and
estimates the coupling. That removes the bias which any fixed span leaves on pairs without an edge.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from streamising.common.pairs import Pair, order_pair
from streamising.common.settings import Settings
from streamising.cycles.counts import CycleCounts
from streamising.cycles.ratios import compute_conditional_gap, compute_rate_ratios
from streamising.inference import tuning
from streamising.inference.edge_table import EdgeCandidate, PairEvidence
from streamising.regression.tables import CountTable


def compute_cycle_evidence(
    tables: Iterable[tuple[list[int], CountTable]],
    candidates: Mapping[Pair, EdgeCandidate],
    cycles: CycleCounts,
    settings: Settings,
) -> tuple[dict[Pair, PairEvidence], list[tuple[float, float] | None]]:
    """Return the evidence for each candidate, and each site's field with its standard error.

    ``tables`` holds the model sites and the count table of every site.
    """
    clear_pairs = {
        pair
        for pair, candidate in candidates.items()
        if candidate.is_confirmed or candidate.fitted_z > tuning.CLEAR_NEIGHBOUR_Z
    }
    degrees = Counter(site for pair in clear_pairs for site in pair)
    results = {pair: PairEvidence(0.0, 0.0) for pair in candidates}
    site_ratios, matched_pairs = [], set()
    for (site, *covariates), table in tables:
        ratios, estimates = compute_rate_ratios(table, len(covariates)), []
        for bit, (score, information) in enumerate(ratios.evidence.tolist(), 1):
            pair = order_pair(site, covariates[bit - 1])
            # A pair with a context site is no candidate, so it has only this table's evidence.
            result = results.get(pair) or PairEvidence(0.0, 0.0)
            result.score += score
            result.information += information
            estimates.append(result)
            # The squared statistics cannot see an edge whose two sites have no other neighbour.
            is_isolated = pair in clear_pairs and degrees[pair[0]] == degrees[pair[1]] == 1
            if is_isolated and not cycles.statistic.is_signed:
                gap = compute_conditional_gap(table, bit)
                matched_pairs |= {pair} if abs(gap) > math.tanh(settings.min_coupling) else set()
        site_ratios.append((ratios, estimates))
    for pair, result in results.items():
        if pair not in matched_pairs:
            result.max_evidence = cycles.compute_log_evidence(pair, result.coupling)
        # A span that the user set may be too long for the statistic to have its usual size.
        if settings.span is None and cycles.classify_agreement(pair, result.coupling) == "disagree":
            result.max_evidence = min(result.max_evidence, 0.0)
    fields = []
    for ratios, estimates in site_ratios:
        couplings, errors = np.reshape([(e.coupling, e.error) for e in estimates], (-1, 2)).T
        fields.append(ratios.estimate_field(couplings, errors))
    return results, fields
