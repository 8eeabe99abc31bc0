"""Joint estimation of couplings, fields, clocks and error rates by stochastic EM."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats
from streamising.common.progress import ProgressCallback, ignore_progress
from streamising.denoising import tuning
from streamising.denoising.diagnostics import find_asymmetric_sites, find_misfit_sites
from streamising.denoising.evidence import (
    estimate_debiased_evidence,
    estimate_log_likelihood,
    sample_evidence,
)
from streamising.denoising.m_step import GLAUBER, METROPOLIS, fit_error_rates, fit_ising
from streamising.denoising.noisy_model import NoisyModel
from streamising.denoising.readings import Readings, StateChanges
from streamising.denoising.sampler import GibbsSampler
from streamising.errors import InputError
from streamising.model import Glauber, IsingModel, Metropolis
from streamising.model.storage import ErrorRates
from streamising.results.graph import Graph

SensorStatus = Literal["lies", "no_evidence", "no_neighbours", "too_few_flips", "does_not_fit"]

_MAX_DEGREE = 60  # a configuration is stored in the bits of one integer


class NoisyFit(NamedTuple):
    model: NoisyModel
    statuses: list[SensorStatus]
    sampler: GibbsSampler


def fit_noisy(
    readings: Readings, start: Graph | IsingModel | None = None, *, seed: int = 0
) -> NoisyModel:
    """Fit an Ising model and sensor error rates to noisy readings.

    Args:
        start: A graph of the readings, whose ``likely`` edges are the candidates; by default it is
            learned. If it is an ``IsingModel``, only the error rates are fitted.
    """
    return run_em(readings, start, seed, ignore_progress).model


def run_em(
    readings: Readings, start: Graph | IsingModel | None, seed: int, progress: ProgressCallback
) -> NoisyFit:
    start = readings.graph() if start is None else start
    is_fixed = isinstance(start, IsingModel)
    ising = start if isinstance(start, IsingModel) else _build_initial_model(start)
    ising = align_model(NoisyModel(ising), readings).ising
    pilot_steps = (len(tuning.INITIAL_RATE_FACTORS) + 1) * tuning.PILOT_STEP_COUNT
    total_steps, step_numbers = pilot_steps + sum(tuning.STAGE_STEP_COUNTS), count(1)

    def on_step() -> None:
        progress(next(step_numbers) / total_steps)

    prefix = readings.select_prefix(tuning.PILOT_REPORTS_PER_SITE * ising.size).changes

    def run_pilot(rate_factors: tuple[float, float, float]) -> StochasticEM:
        pilot = StochasticEM(readings, prefix, ising, rate_factors, is_fixed, seed)
        pilot.run_steps(tuning.PILOT_STEP_COUNT, on_step)
        return pilot

    em = max(map(run_pilot, tuning.INITIAL_RATE_FACTORS), key=StochasticEM.estimate_log_likelihood)
    if not is_fixed:
        em.select_dynamics(on_step)
    em.set_changes(readings.changes, seed)
    for step_count in tuning.STAGE_STEP_COUNTS:
        em.drop_unsupported_noise()
        em.run_steps(step_count, on_step)
        em.prune_model()
    return em.finalize_fit()


def align_model(model: NoisyModel, readings: Readings) -> NoisyModel:
    """Return ``model`` with exactly the sites of ``readings``, in their order."""
    if not set(map(str, model.ising.sites)) & set(map(str, readings.names)):
        raise InputError(
            f"The model (with sites such as {model.ising.sites[0]!r}) and the log (such as "
            f"{readings.names[0]!r}) have no site in common. Use a model of this system, or none."
        )
    return model.select_sites(readings.names)


def _build_initial_model(graph: Graph) -> IsingModel:
    degrees, edges = dict.fromkeys(graph.sites, 0), []
    for edge in graph.likely:
        if max(degrees[edge.a], degrees[edge.b]) < _MAX_DEGREE:
            degrees[edge.a] += 1
            degrees[edge.b] += 1
            edges.append(replace(edge, coupling=float(np.clip(edge.coupling, -1.5, 1.5))))
    model = NoisyModel.from_graph(replace(graph, likely=tuple(edges)))
    return replace(model.ising, dynamics=Glauber())


class StochasticEM:
    """One EM run. The parameters are stored in the sampler's network and updated in place."""

    def __init__(
        self,
        readings: Readings,
        sampled_changes: StateChanges,
        ising: IsingModel,
        rate_factors: tuple[float, float, float],
        is_ising_fixed: bool,
        seed: int,
    ) -> None:
        self._ising, self._is_ising_fixed, self._link = ising, is_ising_fixed, GLAUBER
        self._statuses: list[SensorStatus] = ["no_evidence"] * ising.size
        network, changes = NoisyModel(ising).build_network(), readings.changes
        self._sampler = GibbsSampler(sampled_changes, network, seed)
        network.onsets[:], network.recoveries[:] = np.outer(rate_factors[:2], changes.mean_rates)
        lacks_data = (changes.flip_counts < tuning.MIN_FLIP_COUNT) | (changes.observed_times <= 0)
        self._mark_noise_free(np.diff(network.offsets) == 0, "no_neighbours")
        self._mark_noise_free(lacks_data, "too_few_flips")
        self._mark_noise_free(readings.has_other_cause, "does_not_fit")
        if not is_ising_fixed:
            network.clocks[:] = np.where(ising.clocks > 0, ising.clocks, changes.mean_rates)
            network.clocks[network.is_noisy] *= rate_factors[2]

    def set_changes(self, changes: StateChanges, seed: int) -> None:
        """Continue from the current parameters on ``changes``."""
        if changes is not self._sampler.changes:
            self._sampler = GibbsSampler(changes, self._sampler.network, seed)
            self._sampler.run_burn_in(tuning.EVIDENCE_BURN_IN_SWEEPS)

    def _mark_noise_free(self, site_mask: Flags, status: SensorStatus) -> None:
        for site in np.flatnonzero(site_mask & self._sampler.network.is_noisy):
            self._statuses[site], self._sampler.network.onsets[site] = status, 0.0

    def estimate_log_likelihood(self) -> float:
        return estimate_log_likelihood(self._sampler)

    def run_steps(self, step_count: int, on_step: Callable[[], None]) -> None:
        """Run EM with momentum, then average the later iterates to remove sampling noise."""
        step_count = step_count if self._sampler.network.is_noisy.any() else 3
        current = previous = self._get_parameters()
        later_iterates, limit = [], tuning.MAX_MOMENTUM_STEP
        for step in range(step_count):
            self._run_plain_step()
            momentum = np.clip(tuning.MOMENTUM * (current - previous), -limit, limit)
            self._set_parameters(self._get_parameters() + momentum * (step > 2))
            previous, current = current, self._get_parameters()
            if step >= step_count // 2:
                later_iterates.append(current)
            on_step()
        self._set_parameters(np.mean(later_iterates, axis=0))

    def select_dynamics(self, on_step: Callable[[], None]) -> None:
        """Switch to Metropolis rates if they fit better than Glauber rates.

        A draw favours the dynamics that generated it, so the log-likelihood ratio of the readings
        is estimated by its mean over draws from both.
        """
        glauber_parameters, gain = self._get_parameters(), self._sample_metropolis_gain()
        self._link, self._sampler.network.proposals[:] = METROPOLIS, 1.0
        self.run_steps(tuning.PILOT_STEP_COUNT, on_step)
        if gain + self._sample_metropolis_gain() > 0:
            self._ising = replace(self._ising, dynamics=Metropolis())
        else:
            self._link, self._sampler.network.proposals[:] = GLAUBER, 0.0
            self._set_parameters(glauber_parameters)

    def _sample_metropolis_gain(self) -> float:
        gain = 0.0
        for _ in range(tuning.DYNAMICS_DRAW_COUNT):
            self._sampler.run_sweep()
            gain += fit_ising(self._sampler, METROPOLIS).log_likelihood
            gain -= fit_ising(self._sampler, GLAUBER).log_likelihood
        return gain

    def _run_plain_step(self) -> None:
        network, is_noisy = self._sampler.network, self._sampler.network.is_noisy
        error_rates = fit_error_rates(self._sampler, self._sampler.run_sweep())
        network.onsets[is_noisy], network.recoveries[is_noisy] = error_rates
        if not self._is_ising_fixed:
            estimate = fit_ising(self._sampler, self._link)
            network.couplings[:], network.fields[:], network.clocks[:] = estimate[:3]

    def _get_parameters(self) -> Floats:
        network, is_noisy = self._sampler.network, self._sampler.network.is_noisy
        clocks = np.maximum(network.clocks, 1e-300)  # a supplied model may have a clock of 0
        rates = np.concatenate((clocks, network.onsets[is_noisy], network.recoveries[is_noisy]))
        return np.concatenate((network.couplings, network.fields, np.log(rates)))

    def _set_parameters(self, parameters: Floats) -> None:
        network, is_noisy = self._sampler.network, self._sampler.network.is_noisy
        link_count, site_count = len(network.couplings), len(is_noisy)
        network.couplings[:], values = parameters[:link_count], parameters[link_count:]
        network.fields[:], rates = values[:site_count], np.exp(values[site_count:])
        network.clocks[:], (onsets, recoveries) = (
            rates[:site_count],
            rates[site_count:].reshape(2, -1),
        )
        network.onsets[is_noisy] = np.minimum(onsets, tuning.MAX_ERROR_ODDS * recoveries)
        network.recoveries[is_noisy] = recoveries

    def prune_model(self) -> None:
        """Remove the edges induced by noise, and the error rates of sites that fit poorly."""
        sampler, network = self._sampler, self._sampler.network
        self._mark_noise_free(find_misfit_sites(sampler), "does_not_fit")
        if self._is_ising_fixed:
            return
        estimate = fit_ising(sampler, self._link)
        error = (estimate.information + estimate.information[network.reverse_links]) ** -0.5
        threshold = np.maximum(tuning.MIN_COUPLING, tuning.MIN_EDGE_Z * error)
        is_weak = np.abs(network.couplings) < threshold
        self._mark_noise_free(find_asymmetric_sites(network, estimate), "does_not_fit")
        couplings = np.zeros(len(self._ising.pairs))
        couplings[network.edge_indices] = network.couplings * ~is_weak
        fields, clocks = network.fields, network.clocks
        self._ising = replace(self._ising, couplings=couplings, fields=fields, clocks=clocks)
        if is_weak.any():
            pruned = NoisyModel(self._ising).build_network()
            sampler.set_network(
                pruned._replace(onsets=network.onsets, recoveries=network.recoveries)
            )
            self._mark_noise_free(np.diff(pruned.offsets) == 0, "no_neighbours")

    def drop_unsupported_noise(self) -> None:
        """Zero all onset rates if the evidence is negative.

        EM approaches zero noise only slowly, and overstates the couplings until it does.
        """
        if sample_evidence(self._sampler, self._sampler.network.is_noisy)[0].sum() < 0:
            self._mark_noise_free(self._sampler.network.is_noisy, "no_evidence")

    def finalize_fit(self) -> NoisyFit:
        evidence, neighbour_evidence = estimate_debiased_evidence(self._sampler)
        is_proven = evidence > tuning.MIN_EVIDENCE
        is_proven &= neighbour_evidence > tuning.MIN_NEIGHBOUR_EVIDENCE
        if not is_proven.any() and evidence.sum() < tuning.MIN_EVIDENCE:
            self._mark_noise_free(self._sampler.network.is_noisy, "no_evidence")
            self.run_steps(1, lambda: None)
            self.prune_model()
        network, errors = self._sampler.network, {}
        for site in np.flatnonzero(network.is_noisy):
            rates = float(network.onsets[site]), float(network.recoveries[site])
            errors[str(self._ising.sites[site])] = ErrorRates(*rates, proven=bool(is_proven[site]))
            self._statuses[site] = "lies" if is_proven[site] else "no_evidence"
        return NoisyFit(NoisyModel(self._ising, errors), self._statuses, self._sampler)
