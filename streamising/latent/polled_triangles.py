"""Finds the triangles of polled sites that a fast driver would give too.

A driver that is about as fast as its sites gives the same covariances, at every lag, as links
among them. Only links pass on influence, though. If a site has a neighbour outside the triangle,
that neighbour is an instrument: it predicts the future of the other two only through real links.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from streamising.common.pairs import Pair, order_pair
from streamising.eventlog.log import EventHistory
from streamising.inference.edge_table import EdgeCandidate
from streamising.inference.triangles import Triangle
from streamising.inference.tuning import WEAKEST_MARGIN_Z
from streamising.latent import tuning
from streamising.latent.explanation import Driver
from streamising.latent.polled_samples import MAX_SITE_COUNT, average_past, sample_states
from streamising.regression.site_model import SiteModel

_BLOCK_COUNT = 64


@dataclass
class PolledTriangles:
    edges: Mapping[Pair, EdgeCandidate]
    models: Sequence[SiteModel]
    polled_sites: Container[int]

    def find_ambiguous_driver(self, history: EventHistory, pair: Pair) -> Driver | None:
        """Return an unconfirmed driver of the triangles of ``pair``, unless the data exclude it."""
        a, b = pair
        if pair not in self.edges or not (a in self.polled_sites and b in self.polled_sites):
            return None
        signs = {a: 1.0, b: math.copysign(1.0, self._get_coupling(a, b))}
        for site in self.models[a].sites:
            if site in self.polled_sites and self._has_driver_pattern((site, a, b)):
                signs[site] = math.copysign(1.0, self._get_coupling(a, site))
        if len(signs) == len(pair):
            return None
        if self._has_transmission(history, sorted(signs)):
            return None
        self._add_members(signs)
        sign = math.copysign(1.0, sum(signs.values()))
        couplings = {site: sign * signs[site] for site in sorted(signs)}
        links = dict.fromkeys(combinations(couplings, 2))
        return Driver(couplings, math.nan, 0.0, pair, links, is_confirmed=False)

    def _get_coupling(self, a: int, b: int) -> float:
        edge = self.edges.get(order_pair(a, b))
        return edge.fitted_coupling if edge else 0.0

    def _has_driver_pattern(self, sites: tuple[int, int, int]) -> bool:
        """Return whether the triangle has a driver's couplings, and no reported cause."""
        pairs = [order_pair(a, b) for a, b in combinations(sites, 2)]
        has_signs = math.prod(self._get_coupling(*pair) for pair in pairs) > 0
        if not has_signs or any(map(self._may_have_reported_cause, pairs)):
            return False
        # The driver with the links' covariances has (1 − ρ) / (1 + 2 ρ) of its sites' speed, where
        # ρ is their mean correlation. A site lags it, and so misses a part of its variance.
        weakest, *legs = sorted(abs(self._get_coupling(*pair)) for pair in pairs)
        triangle = Triangle(sites, (legs[0], legs[1]), weakest, 0.0, weakest, is_polled=True)
        correlation = sum(triangle.correlations) / 3
        max_reliability = (1 + 2 * correlation) / (2 + correlation)
        # If the best-linked site had to copy the driver, it is the cause itself.
        return 1 - triangle.unreliability < max_reliability * math.tanh(tuning.COPY_COUPLING) ** 2

    def _may_have_reported_cause(self, pair: Pair) -> bool:
        """An edge that is clearly the weakest of a triangle may be due to the third site's states
        between polls, unless it has passed the test for that measurement error.
        """
        edge = self.edges[pair]
        if edge.was_confirmed and not edge.is_noise_artifact:
            return False
        minimum = abs(edge.fitted_coupling) + WEAKEST_MARGIN_Z * math.sqrt(2) * edge.error
        sites = self.models[pair[0]].sites
        return any(min(abs(self._get_coupling(k, site)) for k in pair) > minimum for site in sites)

    def _add_members(self, signs: dict[int, float]) -> None:
        """Add the sites that are linked to many members, with the signs of one driver."""
        members = list(signs)
        for member in members:  # the list grows
            for site in self.models[member].sites:
                if site in self.polled_sites and site not in signs:
                    vote = sum(np.sign(self._get_coupling(site, k)) * signs[k] for k in signs)
                    if abs(vote) > max(1, tuning.MIN_LINKED_FRACTION * len(signs)):
                        signs[site] = math.copysign(1.0, vote)
                        members.append(site)

    def _has_transmission(self, history: EventHistory, members: list[int]) -> bool:
        """Return whether the ``members``' other neighbours have an effect through their links.

        It must show in a target's future, and more than in its present, unlike a weak link.
        """
        members = members[: tuning.MAX_TESTED_MEMBER_COUNT]
        neighbours = (k for site in members for k in self.models[site].sites)
        sites = list(dict.fromkeys([*members, *neighbours]))[:MAX_SITE_COUNT]
        couplings = np.array([[self._get_coupling(a, b) for b in sites] for a in members])
        # By target and site: the product of the couplings along the paths through a member.
        paths = np.zeros_like(couplings)
        for target, relay in permutations(range(len(members)), 2):
            paths[target] += couplings[target, relay] * couplings[relay]
        is_given = (couplings != 0) | np.eye(len(members), len(sites), dtype=np.bool_)
        paths[is_given] = 0.0
        if not paths.any():
            return False
        samples = sample_states(history, sites)[0]
        if (block_size := samples.shape[1] // _BLOCK_COUNT) == 0:
            return False
        scores = np.zeros((2, samples.shape[1]))
        for target, present in enumerate(samples[: len(members)]):
            future, instrument = average_past(present[::-1])[::-1], paths[target] @ samples
            for row, given in enumerate((is_given[target], couplings[target] != 0)):
                design, values = samples[given], np.array([instrument, future - present])
                gram = design @ design.T + np.eye(len(design))
                values -= np.linalg.solve(gram, design @ values.T).T @ design
                scores[row] += values[0] * values[1]
        blocks = scores[:, : _BLOCK_COUNT * block_size].reshape(2, _BLOCK_COUNT, -1).sum(axis=2)
        errors = blocks.std(axis=1).clip(1e-9) / math.sqrt(_BLOCK_COUNT)
        # Links that have passed this test are retracted only if the effect has the wrong sign.
        edges = (self.edges.get(pair) for pair in combinations(members, 2))
        is_new = not all(edge.is_confirmed for edge in edges if edge)
        return bool((blocks.mean(axis=1) > is_new * errors * tuning.TRANSMISSION_Z).all())
