"""Finds the triangles in which an error of one site's reading could induce the opposite edge."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate, combinations
from typing import NamedTuple

from streamising.common.pairs import Pair
from streamising.inference import tuning
from streamising.inference.edge_table import EdgeCandidate
from streamising.inference.site_models import SiteTable
from streamising.regression.site_model import LINKS, SiteModel
from streamising.regression.tuning import COUPLING_RIDGE


class Triangle(NamedTuple):
    sites: tuple[int, int, int]
    """The mediator, and then the pair."""
    legs: tuple[float, float]
    """The mediator's couplings with the pair's sites."""
    coupling: float
    z: float
    strength: float
    """The size of ``coupling``; if polled, its lower bound, since the tests may have no power."""
    is_polled: bool

    @property
    def correlations(self) -> tuple[float, float, float]:
        """Those of the two legs and of the pair, in an isolated triangle without fields."""
        a, b, c = map(math.tanh, (*self.legs, self.coupling))
        norm = 1 + a * b * c
        return (a + b * c) / norm, (b + a * c) / norm, (c + a * b) / norm

    @property
    def unreliability(self) -> float:
        """The fraction of the variance of the mediator's state that its reading must miss."""
        first, second, direct = self.correlations
        return min(abs(1 - first * second / (direct or 1e-9)), 1.0)

    @property
    def is_feasible(self) -> bool:
        """Whether glitches could account for the whole edge."""
        return not self.is_polled and self.unreliability < tuning.MAX_UNRELIABILITY

    @property
    def is_testable(self) -> bool:
        """Whether a moderate error would suffice, so that the edge needs evidence against one."""
        first, second = map(math.tanh, self.legs)
        indirect_coupling = abs(first * second) / max((1 - first**2) * (1 - second**2), 1e-9)
        max_strength = tuning.MAX_TESTED_STRENGTH * math.sqrt(abs(first * second))
        is_small = abs(self.coupling) < tuning.MAX_NOISE_COUPLING * indirect_coupling
        return (is_small or self.is_polled) and math.tanh(self.strength) < max_strength


class _Sensor:
    """What the graph shows about one site's reading error.

    An error links every two neighbours of the site, in proportion to the product of their legs.
    """

    def __init__(self, site: int, sites: SiteTable) -> None:
        self._sites, model = sites, sites.models[site]
        self.is_polled = model.is_polled or LINKS[model.link].dwell_only
        self.legs = {k: _estimate_coupling(model, sites.models[k]) for k in model.sites[1:]}

    def excludes_error(self, triangle: Triangle) -> bool:
        """Return whether the links that an error of the size for ``triangle`` implies are absent.

        Each pair that it would link clearly is one nat for the error if it has that link, and
        otherwise one against it.
        """
        information = _estimate_pair_information(
            *(self._sites.models[k] for k in triangle.sites[1:])
        )
        signal = abs(math.prod(triangle.legs)) * math.sqrt(information)
        fraction = max(tuning.CLEAR_NEIGHBOUR_Z / (triangle.z or 1e-9), tuning.MIN_SIGNAL_FRACTION)
        signals, evidence_against = self._neighbour_pairs
        index = bisect_left(signals, min(fraction, 1.0) * signal)
        return evidence_against[index] > tuning.ERROR_LOG_ODDS

    @cached_property
    def _neighbour_pairs(self) -> tuple[list[float], list[int]]:
        """The sorted z per unit of error of each pair, and the nats from each index to the end."""
        models, legs, rows = self._sites.models, self.legs, []
        neighbours = set(self._sites.list_included_sites(legs)) - self._sites.non_ising_sites
        for a, b in combinations(neighbours, 2):
            leg_product = legs[a] * legs[b]
            signal = abs(leg_product) * math.sqrt(_estimate_pair_information(models[a], models[b]))
            has_link = _estimate_coupling(models[a], models[b]) * leg_product > 0
            rows.append((signal, -1 if has_link else 1))
        rows.sort()
        totals = list(accumulate((nats for _, nats in reversed(rows)), initial=0))
        return [signal for signal, _ in rows], totals[::-1]


@dataclass
class TriangleFinder:
    """Valid until a site is refitted."""

    sites: SiteTable
    has_all_pairs: bool
    """Whether a pair without a link was searched, so that it counts against an error."""

    def __post_init__(self) -> None:
        self._get_sensor = cache(partial(_Sensor, sites=self.sites))

    def iter_triangles(self, pair: Pair, edge: EdgeCandidate) -> Iterator[Triangle]:
        """Yield the triangles in which an error at the third site could induce ``edge``."""
        first, second = (self.sites.models[site] for site in pair)
        common_sites = sorted(set(first.sites[1:]).intersection(second.sites[1:]))
        ends = [self._get_sensor(site) for site in pair if common_sites]
        coupling, z = edge.coupling, edge.z
        margin = 0.0 if edge.is_confirmed else tuning.WEAKEST_MARGIN_Z * edge.error
        for site in self.sites.list_included_sites(common_sites):
            sensor, legs = self._get_sensor(site), (ends[0].legs[site], ends[1].legs[site])
            is_polled = sensor.is_polled or ends[0].is_polled or ends[1].is_polled
            # Between polls, a common effect of the pair induces a coupling of the opposite sign.
            if not (is_polled or legs[0] * legs[1] * coupling > 0):
                continue
            strength = abs(coupling) - is_polled * margin
            triangle = Triangle((site, *pair), legs, coupling, z, strength, is_polled)
            is_weakest = abs(coupling) - margin < min(map(abs, legs))
            # Frequent glitches add flips, and make a sensor's edges weaker than the induced one.
            is_busiest = self.sites.models[site].flip_rate > first.flip_rate + second.flip_rate
            if is_weakest or (is_busiest and triangle.is_feasible):
                needs_test = is_polled or triangle.is_testable or not self.has_all_pairs
                if needs_test or not sensor.excludes_error(triangle):
                    yield triangle


def _estimate_coupling(a: SiteModel, b: SiteModel) -> float:
    forward = a.covariate_scores.get(b.sites[0], (0.0, 0.0))
    backward = b.covariate_scores.get(a.sites[0], (0.0, 0.0))
    return (forward[0] + backward[0]) / (forward[1] + backward[1] + COUPLING_RIDGE)


def _estimate_pair_information(a: SiteModel, b: SiteModel) -> float:
    """Return the information on a coupling of two sites, whether or not it was fitted."""
    return (
        a.field_information * b.conditional_variance + b.field_information * a.conditional_variance
    )
