"""Builders of models on standard graphs, edge lists and coupling matrices."""

import math
from collections.abc import Iterable, Sequence
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Ints
from streamising.common.types import Site
from streamising.errors import InputError
from streamising.model.dynamics import Dynamics
from streamising.model.ising import IsingModel


class SiteSettings(TypedDict, total=False):
    """The keyword arguments that every builder forwards to ``IsingModel``."""

    fields: ArrayLike
    clocks: ArrayLike
    dynamics: Dynamics


def lattice(
    shape: Sequence[int],
    coupling: ArrayLike = 0.4,
    *,
    periodic: bool = False,
    **settings: Unpack[SiteSettings],
) -> IsingModel:
    """Build a grid of any dimension, numbered row by row. Shape ``(n,)`` is a chain or a ring."""
    if min(shape, default=0) < 1:
        raise InputError(f"shape is {tuple(shape)}. Use side lengths of 1 or more.")
    grid = np.arange(math.prod(shape)).reshape(shape)
    pairs = []
    for axis, side in enumerate(shape):
        # Wrapping a side of one or two would create a self-loop or a duplicate edge.
        starts = np.arange(side if periodic and side > 2 else side - 1)
        ends = [grid.take(indices, axis).ravel() for indices in (starts, (starts + 1) % side)]
        pairs.append(np.column_stack(ends))
    return IsingModel(grid.size, np.vstack(pairs), coupling, **settings)


def tree(
    size: int, coupling: ArrayLike = 0.4, *, branching: int = 2, **settings: Unpack[SiteSettings]
) -> IsingModel:
    """Build a tree level by level from site 0, with ``branching`` children per parent."""
    if branching < 1:
        raise InputError(f"branching is {branching}. Use 1 or more.")
    children = np.arange(1, size)
    pairs = np.column_stack([(children - 1) // branching, children])
    return IsingModel(size, pairs, coupling, **settings)


def random_regular(
    size: int,
    degree: int,
    coupling: ArrayLike = 0.4,
    *,
    seed: int | np.random.Generator = 0,
    **settings: Unpack[SiteSettings],
) -> IsingModel:
    """Build a random graph in which every site has ``degree`` neighbours."""
    if not 0 <= degree < size or size * degree % 2:
        raise InputError(
            f"No regular graph has {size} sites and degree {degree}. Choose a degree from 0 to "
            "one less than the number of sites, and make one of the two even."
        )
    pairs = _sample_regular_pairs(size, degree, np.random.default_rng(seed))
    return IsingModel(size, pairs, coupling, **settings)


def _sample_regular_pairs(size: int, degree: int, rng: np.random.Generator) -> Ints:
    """Pair edge ends at random, then reshuffle only those that form self-loops or duplicates.

    Restarting after every conflict would be exactly uniform, but at degree 30 it succeeds once in
    about e²²⁵ attempts.
    """
    if 2 * degree >= size:  # most pairings would conflict, so sample the complement graph
        is_edge = np.ones((size, size), dtype=bool)
        is_edge[tuple(_sample_regular_pairs(size, size - 1 - degree, rng).T)] = False
        return np.argwhere(np.triu(is_edge, 1))
    pairs = np.repeat(np.arange(size), degree).reshape(-1, 2)
    is_invalid = np.ones(len(pairs), dtype=bool)
    while conflict_count := int(is_invalid.sum()):
        # The last few ends may have no valid pairing, so some valid edges are reshuffled too.
        is_invalid[rng.integers(len(pairs), size=1 + conflict_count // 8)] = True
        shuffled_ends = rng.permutation(pairs[is_invalid].ravel())
        pairs[is_invalid] = np.sort(shuffled_ends.reshape(-1, 2), axis=1)
        _, first_rows = np.unique(pairs[:, 0] * size + pairs[:, 1], return_index=True)
        is_invalid[:] = True
        is_invalid[first_rows] = pairs[first_rows, 0] == pairs[first_rows, 1]
    return pairs


def from_edges(
    edges: Iterable[tuple[Site, Site, float]],
    sites: Sequence[Site] | None = None,
    **settings: Unpack[SiteSettings],
) -> IsingModel:
    """Build a model from (a, b, coupling) triples. ``sites`` orders and may add isolated sites."""
    triples = list(edges)
    edge_sites = dict.fromkeys(site for a, b, _ in triples for site in (a, b))
    names = list(edge_sites if sites is None else sites)
    site_indices = {site: index for index, site in enumerate(names)}
    for site in edge_sites:
        if site not in site_indices:
            raise InputError(f"An edge ends at {site!r}, which is not in sites. Add it to sites.")
    pairs = [(site_indices[a], site_indices[b]) for a, b, _ in triples]
    return IsingModel(names, pairs, [coupling for _, _, coupling in triples], **settings)


def from_matrix(
    matrix: ArrayLike, sites: Sequence[Site] | None = None, **settings: Unpack[SiteSettings]
) -> IsingModel:
    """Build a model from the coupling matrix A, which is symmetric with a zero diagonal."""
    couplings = np.asarray(matrix, dtype=np.float64)
    size = len(np.atleast_1d(couplings) if sites is None else sites)
    if couplings.shape != (size, size):
        raise InputError(f"matrix has shape {couplings.shape}. Pass one row and column per site.")
    if (asymmetric := np.argwhere(~np.isclose(couplings, couplings.T, equal_nan=True))).size:
        a, b = asymmetric[0]
        raise InputError(
            f"matrix has {couplings[a, b]} at [{a}, {b}] but {couplings[b, a]} at [{b}, {a}]. "
            "Make it symmetric."
        )
    pairs = np.argwhere(np.triu(couplings))
    edge_couplings = couplings[tuple(pairs.T)]
    return IsingModel(size if sites is None else sites, pairs, edge_couplings, **settings)
