"""Simulated systems, written to files before any case is timed."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from glitches import add_glitches

from streamising.model import IsingModel, SimulatedReports, random_regular, simulate_chunks

COLUMN_TYPES = SimulatedReports(np.float64, np.int32, np.int8)
MIN_FLIP_COUNT = 1000


class InputCache:
    """Builds each recipe once and shares the value among all cases."""

    def __init__(self, directory, scale, recordings_directory):
        self.directory, self.scale, self.recordings_directory = (
            directory,
            scale,
            recordings_directory,
        )
        self._built = {}

    def get(self, recipe):
        if not hasattr(recipe, "build"):
            return recipe
        if recipe not in self._built:
            self._built[recipe] = recipe.build(self)
        return self._built[recipe]

    def create_directory(self):
        return Path(tempfile.mkdtemp(dir=self.directory))


@dataclass(frozen=True)
class ScaledNumber:
    """A recipe for a number that is multiplied by ``--scale``."""

    number: float

    def build(self, cache):
        return self.number * cache.scale


@dataclass(frozen=True)
class SystemRecipe:
    """A recipe for a ``Feed``: Glauber dynamics on a random regular graph, with mixed signs."""

    site_count: int
    flip_count: float
    degree: int = 3
    coupling: float = 0.4
    skew: float = 1.0
    """The ratio of the fastest clock rate to the slowest."""
    cut_edge_count: int = 0
    glitch_rates: tuple[float, float] | None = None
    """The onset rate and the recovery rate of incorrect readings."""

    def build_model(self):
        rng = np.random.default_rng([self.site_count, self.degree])
        clocks = rng.permutation(np.geomspace(1, self.skew, self.site_count))
        model = random_regular(
            self.site_count, self.degree, self.coupling, seed=rng, clocks=clocks / clocks.mean()
        ).with_random_signs(rng)
        couplings = model.couplings.copy()
        couplings[rng.choice(len(couplings), self.cut_edge_count, replace=False)] = 0
        names = [f"area{site // 20}/sensor{site}" for site in range(self.site_count)]
        return replace(model, sites=names, couplings=couplings)

    def build(self, cache):
        model, directory = self.build_model(), cache.create_directory()
        flip_count = max(round(self.flip_count * cache.scale), MIN_FLIP_COUNT)
        chunks = truncate_chunks(
            simulate_chunks(model, seed=self.cut_edge_count), self.site_count + flip_count
        )
        if self.glitch_rates:
            chunks = [add_glitches(concatenate_chunks(chunks), *self.glitch_rates)]
        report_count = 0
        for chunk in chunks:
            report_count += len(chunk.times)
            for name, column, dtype in zip(
                SimulatedReports._fields, chunk, COLUMN_TYPES, strict=True
            ):
                with (directory / name).open("ab") as file:
                    column.astype(dtype).tofile(file)
        return Feed(model, report_count, directory)


STANDARD_SYSTEM = SystemRecipe(100, 10e6)
SHORT_SYSTEM = SystemRecipe(50, 16e3)


def truncate_chunks(chunks, report_count):
    while report_count > 0:
        chunk = SimulatedReports(*(column[:report_count] for column in next(chunks)))
        report_count -= len(chunk.times)
        yield chunk


def concatenate_chunks(chunks):
    return SimulatedReports(*map(np.concatenate, zip(*chunks, strict=True)))


@dataclass(frozen=True)
class Feed:
    """The initial states and the flips, stored on disk, with the model that generated them."""

    model: IsingModel
    report_count: int
    directory: Path

    @property
    def size(self):
        return self.model.size, self.report_count

    def read_chunks(self, chunk_size=100_000):
        """Yield chunks without mmap, because mapped pages would count as resident memory."""
        for start in range(0, self.report_count, chunk_size):
            yield SimulatedReports._make(
                np.fromfile(
                    self.directory / name, dtype, chunk_size, offset=start * dtype().itemsize
                )
                for name, dtype in COLUMN_TYPES._asdict().items()
            )

    def read_named_chunks(self, chunk_size=100_000):
        names = np.array(self.model.sites, object)
        for times, sites, states in self.read_chunks(chunk_size):
            yield times, names[sites].tolist(), states

    def read_row_batches(self, chunk_size):
        """Yield batches of single reports, as built-in Python numbers and strings."""
        for times, names, states in self.read_named_chunks(chunk_size):
            yield zip(times.tolist(), names, states.tolist(), strict=True)

    def read_all(self):
        return concatenate_chunks(self.read_chunks())

    def get_edge_key(self, *endpoints):
        """Return an order-independent key for ``endpoints``, which are site names or indices."""
        return frozenset(
            site if isinstance(site, str) else self.model.sites[site] for site in endpoints
        )

    def get_true_edges(self):
        return {self.get_edge_key(a, b) for a, b in self.model.pairs.tolist()}

    def score(self, result, graph):
        result.score(
            {self.get_edge_key(edge.a, edge.b) for edge in graph.edges}, self.get_true_edges()
        )
        return result
