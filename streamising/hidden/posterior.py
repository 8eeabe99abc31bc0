"""The posterior of the hidden states of a model's sites, given one noisy reading of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.common.types import Site
from streamising.errors import InputError
from streamising.hidden import propagation
from streamising.hidden.evidence import PerSite, compute_evidence_fields
from streamising.hidden.network import Network, validate_integer
from streamising.model.ising import IsingModel
from streamising.results.graph import Graph


@dataclass(frozen=True, eq=False)
class _InferenceResult:
    network: Network
    exact: bool
    """No loop consists only of uncertain sites, so nothing was approximated."""
    converged: bool
    """The messages converged. On a graph with loops the result is still approximate."""
    sweeps: int
    residual: float
    """The largest change of a message in the last sweep, before damping."""

    @property
    def sites(self) -> Sequence[Site]:
        """The sites, in the order of the arrays."""
        return self.network.sites


@dataclass(frozen=True, eq=False)
class Marginals(_InferenceResult):
    """Each site's probability of being on. ``marginals[site]`` returns one of them."""

    log_odds: Floats
    probabilities: Floats

    def __getitem__(self, site: Site) -> float:
        return float(self.probabilities[self.network.get_site_index(site)])


@dataclass(frozen=True, eq=False)
class LikeliestState(_InferenceResult):
    """The most probable joint state. ``likeliest[site]`` returns whether ``site`` is on in it."""

    on: Flags

    def __getitem__(self, site: Site) -> bool:
        return bool(self.on[self.network.get_site_index(site)])


class Posterior:
    """A model and the evidence on its sites, prepared for belief propagation."""

    def __init__(
        self,
        model: Graph | IsingModel | Network,
        readings: PerSite | None = None,
        *,
        error_rate: PerSite = 0.05,
        false_on: PerSite | None = None,
        false_off: PerSite | None = None,
        labels: PerSite | None = None,
        damping: float = 0.5,
        tolerance: float = 1e-9,
        max_sweeps: int = 1000,
    ) -> None:
        """``false_on`` is the probability that a site that is off reads on, and ``false_off`` the
        reverse; each defaults to ``error_rate``. ``labels`` are states known with certainty.
        ``damping``, ``tolerance`` and ``max_sweeps`` control the iteration on loops.
        """
        if not 0 <= damping < 1:
            raise InputError(f"damping is {damping}. Use a number that is at least 0 and below 1.")
        if not 0 < tolerance < 1:
            raise InputError(f"tolerance is {tolerance}. Use a number above 0 and below 1.")
        self._damping, self._tolerance = float(damping), float(tolerance)
        self._max_sweeps = validate_integer(max_sweeps, 1, "max_sweeps")
        self._network = network = Network.of(model)
        self._fields = network.fields + compute_evidence_fields(
            network,
            {} if readings is None else readings,
            error_rate if false_on is None else false_on,
            error_rate if false_off is None else false_off,
            {} if labels is None else labels,
        )
        # A site with a certain state acts on its neighbours as a field, which breaks its loops.
        fixed_spins = np.where(np.isinf(self._fields), np.sign(self._fields), 0.0)
        # These fields are summed first, so huge ones that cancel do not round away a site's own.
        edge_fields = network.couplings[:, None] * fixed_spins[network.pairs[:, ::-1]]
        self._fields += np.bincount(network.pairs.ravel(), edge_fields.ravel(), network.size)
        a, b = network.pairs.T
        is_uncertain = (fixed_spins[a] == 0) & (fixed_spins[b] == 0)
        pairs, self._couplings = network.pairs[is_uncertain], network.couplings[is_uncertain]
        self._steps = propagation.peel_leaves(network.size, pairs)
        is_in_core = np.ones(len(pairs), dtype=bool)
        is_in_core[self._steps[:, 2]] = False
        self._core = pairs[is_in_core], self._couplings[is_in_core]

    def marginals(self) -> Marginals:
        """Compute each site's probability of being on, by sum-product."""
        _, totals, _, result = self._run_propagation(maximise=False)
        propagation.pass_outward(self._steps, self._couplings, totals)
        log_odds = 2 * totals
        probabilities = np.exp(-np.logaddexp(0, -log_odds))
        return Marginals(**vars(result), log_odds=log_odds, probabilities=probabilities)

    def likeliest(self) -> LikeliestState:
        """Compute the most probable joint state by max-product, or one of them if several tie."""
        fields, _, messages, result = self._run_propagation(maximise=True)
        spins = propagation.decode_core(*self._core, fields, messages)
        propagation.backtrack_leaves(self._steps, self._couplings, fields, spins)
        return LikeliestState(**vars(result), on=spins > 0)

    def _run_propagation(
        self, *, maximise: bool
    ) -> tuple[Floats, Floats, Floats, _InferenceResult]:
        """Return the fields after the inward pass, their sums with the core's messages, those
        messages, and the convergence status.
        """
        fields = self._fields.copy()
        propagation.pass_inward(self._steps, self._couplings, fields, maximise)
        totals, messages = fields.copy(), np.zeros(self._core[0].shape)
        is_exact = not messages.size
        sweep_count, residual = 0, 0.0 if is_exact else np.inf
        # This loop stays in Python so that Ctrl-C can interrupt it.
        while residual > self._tolerance and sweep_count < self._max_sweeps:
            residual = propagation.sweep_core(
                *self._core, totals, messages, self._damping, maximise
            )
            sweep_count += 1
        converged = residual <= self._tolerance
        result = _InferenceResult(self._network, is_exact, converged, sweep_count, residual)
        return fields, totals, messages, result
