"""A Gibbs sampler that draws each site's true path, given the paths drawn for its neighbours.

A true flip and a glitch both change the reading, so a sensor can switch between correct and
inverted only at its own reports. Given its neighbours, a site is therefore a two-state chain, and
forward-backward is exact. The chain's weights include the site's flip rates and its neighbours'.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints, States
from streamising.denoising.colouring import assign_colours
from streamising.denoising.error_chain import (
    Draws,
    ErrorChain,
    compute_evidence,
    filter_forward,
    sample_backward,
)
from streamising.denoising.neighbourhood_events import SampledPaths, merge_events, set_site_states
from streamising.denoising.noisy_model import NoisyNetwork
from streamising.denoising.path_likelihood import (
    add_excess_flips,
    add_neighbour_terms,
    compute_site_terms,
)
from streamising.denoising.readings import StateChanges
from streamising.denoising.tuning import BATCH_EVENT_COUNT
from streamising.numerics.jit import kernel
from streamising.numerics.ragged import split_by_cost
from streamising.numerics.threads import run_parallel


class SweepResult(NamedTuple):
    error_probabilities: Floats  # per change: that the reading is inverted until the next change
    error_totals: Floats  # per site: the expected onsets, recoveries and time in error
    evidence: Floats  # per site: log-likelihood ratio of all flips, noisy against noise-free
    neighbour_evidence: Floats  # per site: the part of evidence due to its neighbours' flips


class _SweepInputs(NamedTuple):
    changes: StateChanges
    network: NoisyNetwork
    is_clamped: Flags
    needs_evidence: Flags
    draws: Draws


class GibbsSampler:
    """Holds one draw of the true states, initialised to the readings."""

    def __init__(self, changes: StateChanges, network: NoisyNetwork, seed: int) -> None:
        self.changes, self.states, self._rng = changes, changes.states, np.random.PCG64(seed)
        self.is_clamped = np.zeros(len(network.fields), bool)
        """The sites whose states are fixed to their readings, regardless of their error rates."""
        self.set_network(network)

    def set_network(self, network: NoisyNetwork) -> None:
        states, self.states = self.states, np.zeros_like(self.states)
        events = merge_events(self.changes, network)
        self.network, self.paths = network, SampledPaths(events, self.changes.offsets, self.states)
        self._phases = _schedule_sites(network, np.diff(events.offsets))
        self.set_states(states)

    def set_states(self, states: States) -> None:
        for site in range(len(self.is_clamped)):
            set_site_states(self.paths, site, states[self.changes.get_slice(site)])

    def run_sweep(self, needs_evidence: Flags | None = None) -> SweepResult:
        """Resample every site once, and compute the evidence of those in ``needs_evidence``."""
        change_count, site_count = len(self.states), len(self.is_clamped)
        per_site = np.zeros((site_count, 3)), np.zeros(site_count), np.zeros(site_count)
        result = SweepResult(np.empty(change_count), *per_site)
        masks = (
            self.is_clamped,
            np.zeros(site_count, bool) if needs_evidence is None else needs_evidence,
        )
        draws = np.asarray(self._rng.random_raw(change_count // 4 + 1)).view(np.uint16)
        inputs = _SweepInputs(self.changes, self.network, *masks, draws)
        for batches in self._phases:
            run_parallel(partial(_sample_sites, inputs, self.paths, result), batches)
        return result

    def run_burn_in(self, sweep_count: int) -> None:
        for _ in range(sweep_count):
            self.run_sweep()

    def compute_expected_flips(self) -> Floats:
        """Return the integrated flip rate of the sampled state, after each change."""
        totals = self.changes.mean_rates[self.changes.sites] * self.changes.durations
        add_excess_flips(self.paths, self.network, self.changes.mean_rates, totals)
        return np.asarray(np.maximum(totals, 0.0))


def _schedule_sites(network: NoisyNetwork, event_counts: Ints) -> list[list[Ints]]:
    """Return the phases of a sweep, each with batches of sites that can be sampled concurrently."""
    site_count = len(event_counts)
    colours = assign_colours(network, site_count)
    costs = np.bincount(network.link_sites, event_counts[network.neighbours], site_count)
    costs = costs.astype(int) + event_counts
    phases: list[list[Ints]] = []
    for colour in range(colours.max() + 1):
        sites = np.flatnonzero(colours == colour)
        batches = [
            sites[start:end] for start, end in split_by_cost(costs[sites], BATCH_EVENT_COUNT)
        ]
        if phases and len(phases[-1]) == len(batches) == 1:  # saves the overhead of a call
            batches = [np.concatenate(phases.pop() + batches)]
        phases.append(batches)
    return phases


@kernel
def _sample_sites(
    inputs: _SweepInputs, paths: SampledPaths, result: SweepResult, sites: Ints
) -> None:
    changes, network, is_clamped, needs_evidence, draws = inputs
    for site in sites:
        rows = slice(changes.offsets[site], changes.offsets[site + 1])
        readings, errors = changes.states[rows], result.error_probabilities[rows]
        states, error_rates = readings, (network.onsets[site], network.recoveries[site])
        errors[:] = 0.0
        if network.onsets[site] > 0 and (needs_evidence[site] or not is_clamped[site]):
            log_odds, correct_rates, inverted_rates = compute_site_terms(
                paths, network, site, readings, changes.mean_rates[site]
            )
            durations, self_evidence = changes.durations[rows], 0.0
            chain = ErrorChain(readings, durations, correct_rates, inverted_rates, *error_rates)
            if needs_evidence[site]:
                self_evidence = compute_evidence(chain, filter_forward(chain, log_odds))
            for link in range(network.offsets[site], network.offsets[site + 1]):
                add_neighbour_terms(paths, network, link, log_odds)
            error_odds = filter_forward(chain, log_odds)
            if needs_evidence[site]:
                result.evidence[site] = compute_evidence(chain, error_odds)
                result.neighbour_evidence[site] = result.evidence[site] - self_evidence
            if not is_clamped[site]:
                states, totals = sample_backward(chain, error_odds, draws[rows], errors)
                for column in range(len(totals)):
                    result.error_totals[site, column] = totals[column]
        set_site_states(paths, site, states)
