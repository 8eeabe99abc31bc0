"""Compares a learned graph with the model that generated its data."""

from dataclasses import dataclass
from typing import Any

from streamising.common.types import Site
from streamising.errors import InputError
from streamising.model.ising import IsingModel
from streamising.model.schedule import Schedule
from streamising.results.graph import Edge, Graph


@dataclass(frozen=True)
class Comparison:
    """The true positives, false positives and false negatives of the confirmed edges."""

    found: dict[Edge, float]
    """Each confirmed edge that is in the model, with its true coupling."""
    false: tuple[Edge, ...]
    missed: tuple[tuple[Site, Site, float], ...]

    @property
    def largest_error(self) -> float | None:
        """The largest absolute coupling error in ``found``."""
        return max((abs(edge.coupling - truth) for edge, truth in self.found.items()), default=None)

    @property
    def covered(self) -> int:
        """The number of edges in ``found`` whose interval contains the true coupling."""
        return sum(edge.low <= truth <= edge.high for edge, truth in self.found.items())

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable dict."""
        return {
            "found": len(self.found),
            "false": [{"a": edge.a, "b": edge.b, "coupling": edge.coupling} for edge in self.false],
            "missed": [{"a": a, "b": b, "coupling": coupling} for a, b, coupling in self.missed],
            "largest_error": self.largest_error,
            "covered": self.covered,
        }


def compare(graph: Graph, truth: IsingModel | Schedule) -> Comparison:
    """Compare the confirmed edges with ``truth``. Names match as strings, as in a log file."""
    if isinstance(truth, Schedule):
        # A schedule's times count from 0, so a datetime cannot be located in it.
        truth = truth.at(graph.time if isinstance(graph.time, float) else 0.0)
    if graph.sites and set(map(str, graph.sites)).isdisjoint(map(str, truth.sites)):
        raise InputError(
            f"The model's sites, such as {truth.sites[0]!r}, are not the data's, such as "
            f"{next(iter(graph.sites))!r}. Compare with the model that generated this data."
        )
    unmatched = {_build_pair_key(a, b): (a, b, coupling) for a, b, coupling in truth.edges}
    true_positives, false_positives = {}, []
    for edge in graph.edges:
        if true_edge := unmatched.pop(_build_pair_key(edge.a, edge.b), None):
            true_positives[edge] = true_edge[2]
        else:
            false_positives.append(edge)
    return Comparison(true_positives, tuple(false_positives), tuple(unmatched.values()))


def _build_pair_key(a: Site, b: Site) -> frozenset[str]:
    return frozenset((str(a), str(b)))
