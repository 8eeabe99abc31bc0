"""The evidence for a pair whose sites have a missing covariate: one that is often unknown.

There are two estimates of such a pair's coupling, and the more precise one is used. The conditional
estimate includes the missing sites, so it uses only the time in which they are known. The marginal
estimate omits them and uses all the time. An omitted site u adds up to atanh(tanh A_au tanh A_bu)
to the coupling of a and b, so the mean square of that bias is added to the estimate's variance.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.history_cache import HistoryCache
from streamising.inference import tuning
from streamising.inference.edge_table import EdgeTable, PairEvidence
from streamising.inference.pair_tests import PairTestResult, Scored, run_pair_tests
from streamising.inference.selection import split_disjoint_pairs
from streamising.inference.site_models import SiteTable
from streamising.regression.covariate_index import MAX_COVARIATES
from streamising.regression.site_model import SiteModel
from streamising.regression.tuning import COUPLING_RIDGE

_Link = tuple[int, int]
"""A site, and another on which it may depend."""


def _compute_correlation(estimate: Scored) -> float:
    """Return the tanh of the coupling's posterior root mean square."""
    return math.tanh(math.hypot(estimate.coupling, estimate.error))


def _sum_directions(pair: Pair, fits: Iterable[SiteModel]) -> PairEvidence:
    """Add the scores of ``pair`` in the ``fits`` of its two sites."""
    rows = [
        fit.covariate_scores.get(k, (0.0, 0.0)) for fit, k in zip(fits, pair[::-1], strict=True)
    ]
    return PairEvidence(rows[0][0] + rows[1][0], rows[0][1] + rows[1][1])


@dataclass
class MissingSiteAdjustment:
    """Valid for one decision, from the end of the selection of active sets."""

    sites: SiteTable
    edges: EdgeTable
    histories: HistoryCache

    def __post_init__(self) -> None:
        self._marginal_models = self.sites.list_marginal_models()
        self._missing_sites = self._find_missing_sites()
        self._conditional_pairs: set[Pair] = set()

    def _find_missing_sites(self) -> dict[Pair, list[int]]:
        """Return the missing covariates of each candidate's sites and of their common covariates.

        The latter matter where a site was known too briefly to become a covariate of the pair.
        """
        models, results = self.sites.models, {}
        by_site = {k: model.missing_sites for k, model in enumerate(models) if model.marginal}
        for a, b in self.edges.candidates if by_site else ():
            targets = {a, b} | (set(models[a].sites) & set(models[b].sites))
            sources = {source for k in targets for source in by_site.get(k, ())} - {a, b}
            if sources:
                results[a, b] = sorted(sources)
        return results

    def estimate_couplings(self) -> dict[Pair, PairEvidence]:
        """Return the evidence of each candidate with a missing covariate."""
        if not self._missing_sites:
            return {}
        results, biases = {}, self._estimate_biases()
        for pair, bias in biases.items():
            marginal = self._get_fitted_evidence(pair)
            precision = max(1 / (marginal.error**2 + bias**2), COUPLING_RIDGE)
            results[pair] = PairEvidence(marginal.coupling * precision, precision - COUPLING_RIDGE)
        biased_pairs = [pair for pair, bias in biases.items() if bias]
        for pair, conditional in self._estimate_conditional_couplings(biased_pairs).items():
            if conditional.information > results[pair].information:
                results[pair] = PairEvidence(conditional.score, conditional.information)
                self._conditional_pairs.add(pair)
        for pair, result in results.items():
            result.max_evidence = self.edges.candidates[pair].max_evidence
        return results

    def run_pair_tests(self, pairs: Sequence[Pair]) -> dict[Pair, PairTestResult]:
        """Test each pair with the covariates of the estimate that ``estimate_couplings`` chose."""
        marginal_pairs = [pair for pair in pairs if pair not in self._conditional_pairs]
        results = run_pair_tests(marginal_pairs, self._marginal_models, self.histories, 0.0)
        return results | self._run_conditional_tests([p for p in pairs if p not in results], 0.0)

    def _get_fitted_evidence(self, pair: Pair) -> PairEvidence:
        (a, b), models = pair, self.sites.models
        return _sum_directions(pair, (models[a].get_fit_of(b), models[b].get_fit_of(a)))

    def _estimate_conditional_couplings(self, pairs: list[Pair]) -> dict[Pair, Scored]:
        results: dict[Pair, Scored] = {}
        for pair in pairs:
            fits = [self.sites.models[site] for site in pair]
            if all(site in fit.sites for site in self._missing_sites[pair] for fit in fits):
                results[pair] = _sum_directions(pair, fits)
        results.update(
            self._run_conditional_tests([p for p in pairs if p not in results], math.inf)
        )
        return results

    def _run_conditional_tests(self, pairs: list[Pair], min_z: float) -> dict[Pair, PairTestResult]:
        """Test ``pairs`` with the missing covariates of either site in the active sets of both."""
        results: dict[Pair, PairTestResult] = {}
        while pairs:
            (batch, pairs), models = split_disjoint_pairs(pairs), list(self.sites.models)
            for pair in batch:
                for target in pair:
                    sites = list(dict.fromkeys(models[target].sites + self._missing_sites[pair]))
                    models[target] = replace(models[target], sites=sites[: MAX_COVARIATES + 1])
            results |= run_pair_tests(batch, models, self.histories, min_z)
        return results

    def _estimate_biases(self) -> dict[Pair, float]:
        """Return the root mean square of the bias of each marginal estimate."""
        # A site without the missing covariate is taken as independent of it if its edge was
        # confirmed despite this bias, or if the missing site has no flips left to test it with.
        has_flips = (self.histories.log.flip_counts > 0).tolist()
        terms = [
            (pair, source)
            for pair, sources in self._missing_sites.items()
            for source in sources
            if all(self.sites.has_covariate(site, source) for site in pair)
            or (has_flips[source] and not self.edges.is_edge(*pair))
        ]
        correlations = self._estimate_correlations(
            {(site, source) for pair, source in terms for site in pair}
        )
        biases = dict.fromkeys(self._missing_sites, 0.0)
        for (a, b), source in terms:
            product = correlations[a, source] * correlations[b, source]
            biases[a, b] = math.hypot(biases[a, b], math.atanh(min(product, 1 - 1e-9)))
        return biases

    def _estimate_correlations(self, links: set[_Link]) -> dict[_Link, float]:
        """Estimate how strongly each link's site can depend on its missing site.

        Where the direct estimate shows no dependence, a negative control may bound it better: a
        neighbour of the missing site. Its coupling with any other neighbour is the product of
        their correlations with the missing site, and is measured in all the time.
        """
        results = self._test_links(link for link in links if not self.sites.has_covariate(*link))
        estimates = {link: results.get(link) or self._get_fitted_evidence(link) for link in links}
        correlations = {link: _compute_correlation(item) for link, item in estimates.items()}
        neighbours, controls = self._rank_neighbours(), {}
        for site, source in [link for link in links if estimates[link].z < tuning.REMOVAL_Z]:
            for min_correlation, neighbour in neighbours.get(source, ()):
                if not self.sites.has_covariate(site, neighbour):
                    controls[site, source] = neighbour, min_correlation
                    break
        results = self._test_links((site, control[0]) for (site, _), control in controls.items())
        for link, (neighbour, min_correlation) in controls.items():
            bound = _compute_correlation(results[link[0], neighbour]) / min_correlation
            correlations[link] = min(correlations[link], bound)
        # An edge that the known time contradicts may still have held in the unknown time.
        for link in links:
            edge = self.edges.candidates.get(pair := order_pair(*link))
            if edge and edge.was_confirmed:
                correlations[link] = max(correlations[link], math.tanh(abs(edge.coupling_bound)))
            elif pair in self.edges.retraction_counts:
                correlations[link] = 1.0
        return correlations

    def _test_links(self, links: Iterable[_Link]) -> dict[_Link, Scored]:
        pairs = {link: order_pair(*link) for link in links}
        distinct_pairs = sorted(set(pairs.values()))
        results = run_pair_tests(distinct_pairs, self._marginal_models, self.histories, math.inf)
        return {link: results[pair] for link, pair in pairs.items()}

    def _rank_neighbours(self) -> dict[int, list[tuple[float, int]]]:
        """Return each missing site's neighbours, by descending lower bound on the correlation."""
        neighbours: dict[int, list[tuple[float, int]]] = {}
        for site, model in enumerate(self.sites.models):
            for source in model.missing_sites:
                estimate = self._get_fitted_evidence((site, source))
                if (bound := abs(estimate.coupling) - tuning.CLEARANCE_Z * estimate.error) > 0:
                    neighbours.setdefault(source, []).append((math.tanh(bound), site))
        return {source: sorted(row, reverse=True) for source, row in neighbours.items()}
