"""An Ising model stored only in arrays, with no Python object per site."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.types import Site
from streamising.errors import InputError, LimitError
from streamising.hidden.tuning import MAX_STRENGTH, MAX_TREE_SITES
from streamising.model.graphs import from_edges
from streamising.model.ising import IsingModel, broadcast_values, validate_edges
from streamising.results.graph import Graph


class Network:
    """p(x) ∝ exp(½ xᵀAx + hᵀx) on the sites 0 to ``size`` − 1.

    A scalar ``couplings`` or ``fields`` applies to every edge or site.
    """

    def __init__(
        self, size: int, pairs: ArrayLike = (), couplings: ArrayLike = (), fields: ArrayLike = 0.0
    ) -> None:
        self.sites: Sequence[Site] = range(validate_integer(size, 1, "size"))
        names = cast(tuple[Site, ...], self.sites)  # used only for len() and indexing
        self.pairs, self.couplings = validate_edges(names, pairs, couplings)
        self.fields = broadcast_values(fields, size, "fields")
        strength = max(np.abs(self.couplings).max(initial=0), np.abs(self.fields).max())
        if strength > MAX_STRENGTH:
            raise LimitError(f"A coupling or field is ±{strength:g}. Use {MAX_STRENGTH:g} or less.")

    @staticmethod
    def of(model: "Network | IsingModel | Graph", *, likely: bool = False) -> "Network":
        """Convert ``model`` and keep its site names. Use a graph's confirmed or likely edges."""
        if isinstance(model, Network):
            return model
        if isinstance(model, Graph):
            if not model.sites:
                raise InputError("The graph has no sites. Pass reports to the estimator first.")
            edges = model.likely if likely else model.edges
            triples = [(edge.a, edge.b, edge.coupling) for edge in edges]
            # A site that never flipped has no estimated field.
            fields = [0.0 if math.isnan(field) else field for field in model.fields.values()]
            model = from_edges(triples, list(model.sites), fields=fields)
        if not isinstance(model, IsingModel):
            type_name = type(model).__name__
            raise InputError(f"model has type {type_name}. Pass a Graph, IsingModel or Network.")
        network = Network(model.size, model.pairs, model.couplings, model.fields)
        network.sites = model.sites
        return network

    @property
    def size(self) -> int:
        """The number of sites."""
        return len(self.sites)

    def get_site_index(self, site: Site) -> int:
        """Return the index of ``site`` in ``sites``."""
        if isinstance(self.sites, range):
            if isinstance(site, int | np.integer) and 0 <= site < self.size:
                return int(site)
        elif site in self._site_indices:
            return self._site_indices[site]
        raise InputError(
            f"The model has no site {site!r}. Name one of its sites, such as {self.sites[0]!r}."
        )

    @cached_property
    def _site_indices(self) -> dict[Site, int]:
        return {site: index for index, site in enumerate(self.sites)}


def cayley_tree(
    k: int, depth: int, coupling: ArrayLike = 0.4, *, fields: ArrayLike = 0.0, half: bool = False
) -> Network:
    """Build the sites within ``depth`` edges of site 0 in the tree of degree k + 1.

    Sites are numbered level by level. With ``half`` the root has k children, like the other sites.
    """
    k, depth = validate_integer(k, 1, "k"), validate_integer(depth, 0, "depth")
    root_degree = k if half else k + 1
    # 64 levels already exceed the limit, and a power with millions of digits is slow to compute.
    size = 1 + root_degree * (depth if k == 1 else (k ** min(depth, 64) - 1) // (k - 1))
    if size > MAX_TREE_SITES:
        raise LimitError(
            f"A tree with k = {k} and depth {depth} has over {MAX_TREE_SITES:,} sites. "
            "Use a smaller depth."
        )
    children = np.arange(1, size)
    parents = np.maximum((children - 1 - root_degree) // k + 1, 0)
    return Network(size, np.column_stack([parents, children]), coupling, fields)


def validate_integer(value: int, minimum: int, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"{name} is {value!r}. Use an integer of {minimum} or more.")
    return int(value)
