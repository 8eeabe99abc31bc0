"""An Ising model observed through sensors whose readings are inverted for random intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.common.types import Site
from streamising.denoising.tuning import MAX_TOTAL_FIELD
from streamising.errors import InputError
from streamising.model import Glauber, IsingModel, Metropolis, from_edges
from streamising.model.storage import ErrorRates
from streamising.results.graph import Graph

_NOISE_FREE = ErrorRates(0.0, 1.0, proven=False)


class NoisyNetwork(NamedTuple):
    """A ``NoisyModel`` as arrays for kernels. Each edge is stored as two directed links."""

    offsets: Ints  # site i has the links from offsets[i] to offsets[i + 1]
    neighbours: Ints
    reverse_links: Ints  # the index of the same edge's link in the opposite direction
    edge_indices: Ints  # the link's row in IsingModel.pairs
    couplings: Floats
    fields: Floats
    clocks: Floats
    proposals: Floats  # Metropolis probabilities of proposing off and on; zeros for Glauber
    onsets: Floats
    recoveries: Floats

    @property
    def is_noisy(self) -> Flags:
        return self.onsets > 0

    @property
    def link_sites(self) -> Ints:
        return self.neighbours[self.reverse_links]

    def get_links(self, site: int) -> slice:
        return slice(self.offsets[site], self.offsets[site + 1])

    def get_neighbours(self, site: int) -> Ints:
        return self.neighbours[self.get_links(site)]


@dataclass(frozen=True, eq=False)
class NoisyModel:
    ising: IsingModel
    errors: Mapping[str, ErrorRates] = field(default_factory=dict)
    """Keyed by ``str(site)``. A sensor that is not listed is noise-free."""

    def __post_init__(self) -> None:
        if unknown_names := sorted(self.errors.keys() - set(map(str, self.ising.sites)), key=str):
            raise InputError(
                f"errors has the key {unknown_names[0]!r}, which is not a site of the model. Use "
                "the names of its sites, as strings."
            )

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Build a model with noise-free sensors from the likely edges of ``graph``."""
        sites = graph.sites.values()
        is_metropolis = 2 * sum("metropolis" in site.dynamics for site in sites) > len(sites)
        ising = from_edges(
            [(edge.a, edge.b, edge.coupling) for edge in graph.likely],
            list(graph.sites),
            fields=[site.field if math.isfinite(site.field) else 0.0 for site in sites],
            clocks=[site.clock if math.isfinite(site.clock) else 0.0 for site in sites],
            dynamics=Metropolis() if is_metropolis else Glauber(),
        )
        return cls(ising)

    def get_error_rates(self, site: Site) -> ErrorRates:
        return self.errors.get(str(site), _NOISE_FREE)

    def select_sites(self, names: Sequence[Site]) -> Self:
        """Return the model on exactly ``names``, in that order. New sites have no edges."""
        ising, name_indices = self.ising, {str(name): index for index, name in enumerate(names)}
        indices = np.array([name_indices.get(str(site), -1) for site in ising.sites])
        fields, clocks, is_kept = np.zeros(len(names)), np.zeros(len(names)), indices >= 0
        fields[indices[is_kept]] = ising.fields[is_kept]
        clocks[indices[is_kept]] = ising.clocks[is_kept]
        is_edge_kept = is_kept[ising.pairs].all(axis=1)
        edges = indices[ising.pairs[is_edge_kept]], ising.couplings[is_edge_kept]
        selected = IsingModel(names, *edges, fields=fields, clocks=clocks, dynamics=ising.dynamics)
        errors = {name: rates for name, rates in self.errors.items() if name in name_indices}
        return type(self)(selected, errors)

    def build_network(self) -> NoisyNetwork:
        ising, edge_count, dynamics = self.ising, len(self.ising.pairs), self.ising.dynamics
        link_sites, neighbours = ising.pairs.T.ravel(), ising.pairs[:, ::-1].T.ravel()
        coupling_sums = np.bincount(link_sites, np.tile(np.abs(ising.couplings), 2), ising.size)
        if (total_fields := np.abs(ising.fields) + coupling_sums).max() > MAX_TOTAL_FIELD:
            raise InputError(
                f"The absolute field and couplings of {ising.sites[total_fields.argmax()]!r} sum "
                f"to {total_fields.max():.0f}. Keep the sum under {MAX_TOTAL_FIELD:.0f}."
            )
        order = np.argsort(link_sites, kind="stable")
        edge_indices, proposals = np.tile(np.arange(edge_count), 2)[order], np.zeros(2)
        if isinstance(dynamics, Metropolis):
            proposals[:] = dynamics.propose_off, dynamics.propose_on
        error_rates = [self.get_error_rates(site) for site in ising.sites]
        return NoisyNetwork(
            np.searchsorted(link_sites[order], np.arange(ising.size + 1)),
            neighbours[order],
            np.roll(np.argsort(order), edge_count)[order],
            edge_indices,
            ising.couplings[edge_indices],
            ising.fields.copy(),
            ising.clocks.copy(),
            proposals,
            np.array([rates.onset for rates in error_rates], float),
            np.array([rates.recovery for rates in error_rates], float),
        )
