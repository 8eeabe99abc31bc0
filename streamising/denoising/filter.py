"""An online filter for each site's probability of being on, given the readings so far.

Beliefs are factorised over sites. A site's belief drifts while it and its neighbours report
nothing, and jumps when one of them reports a flip. A report updates only its site's neighbourhood.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamising.common.arrays import Floats, Ints, States
from streamising.common.states import OFF, ON, UNKNOWN
from streamising.common.types import Site, Time
from streamising.denoising.flip_rates import compute_rates
from streamising.denoising.noisy_model import NoisyModel, NoisyNetwork
from streamising.denoising.readings import StateChanges, encode_columns
from streamising.denoising.tuning import (
    BELIEF_EPSILON,
    BELIEF_ITERATION_COUNT,
    MAX_LOG_ODDS,
    MIN_RATE,
)
from streamising.ingest.timeline import Timeline, read_times
from streamising.ingest.validation import Sites, State
from streamising.numerics.jit import inline_kernel, kernel

# Columns of the site array. _EVIDENCE is the log evidence for on that has accumulated between
# _BELIEF_TIME and _EVIDENCE_TIME, at the rate _DRIFT. _RISE and _FALL are the true flip rates.
_BELIEF, _READING, _BELIEF_TIME, _EVIDENCE_TIME, _EVIDENCE, _DRIFT, _SELF_DRIFT = range(7)
_RISE, _FALL, _LOG_LIKELIHOOD, _FIELD_ODDS, _CLOCK, _ONSET, _RECOVERY = range(7, 14)
# Columns of the link array: exp(2A), the neighbour's factor in this site's odds, and the drift sent
# to the neighbour.
_COUPLING_ODDS, _MESSAGE, _SENT_DRIFT = range(3)


class _Topology(NamedTuple):
    offsets: Ints
    neighbours: Ints
    reverse_links: Ints
    propose_off: float
    propose_on: float


class BeliefFilter:
    """A causal filter that takes reports, as ``Estimator`` does, and returns probabilities.

    The belief of a site that is not in the model is its reading; it has none while unknown.
    """

    def __init__(self, model: NoisyModel) -> None:
        self._site_indices: dict[Site, int] = {}
        self._timeline, self._readings = Timeline(), np.empty(0, np.int8)
        self.set_model(model)

    def set_model(self, model: NoisyModel) -> None:
        """Replace the model, and continue from the current readings."""
        self._model, self._network = model, model.build_network()
        self._rows_by_name = {str(site): row for row, site in enumerate(model.ising.sites)}
        self._rows = np.empty(0, np.int64)
        self._state, self._is_initialized = _create_state(self._network), False

    def new_run(self) -> None:
        """Reset every site to unknown, and allow time to restart."""
        self._timeline, self._readings[:] = Timeline(), UNKNOWN
        self._state, self._is_initialized = _create_state(self._network), False

    def observe_many(
        self, times: ArrayLike | Sequence[Time], sites: Sites, states: ArrayLike | Sequence[State]
    ) -> None:
        """Process reports in time order. If any is invalid, none is processed."""
        previous_time, columns = self._timeline.latest_time, (times, sites, states)
        seconds, indices, codes = encode_columns(columns, self._site_indices, self._timeline)
        if len(seconds):
            self._prepare_state(previous_time if previous_time > -math.inf else seconds[0])
            _process_reports(*self._state, seconds, self._rows[indices], codes)
            self._readings[indices] = codes

    def _prepare_state(self, time: float) -> None:
        """Register new sites, and initialise a new model's state from the current readings."""
        if len(self._rows) < len(self._site_indices):
            self._rows = np.array([self._rows_by_name.get(str(s), -1) for s in self._site_indices])
            padding = np.full(len(self._rows) - len(self._readings), UNKNOWN, np.int8)
            self._readings = np.concatenate([self._readings, padding])
        if not self._is_initialized:
            sites, times = self._state[1], np.full(len(self._rows), time)
            sites[:, [_BELIEF_TIME, _EVIDENCE_TIME]], self._is_initialized = time, True
            _advance_beliefs(*self._state, time)
            _process_reports(*self._state, times, self._rows, self._readings)
            # Infer unknown sites from their neighbours, or each new model would reset them.
            rises, falls = sites[:, _RISE], sites[:, _FALL]
            is_inferred = (sites[:, _READING] == UNKNOWN) & (rises + falls > 0)
            for _ in range(BELIEF_ITERATION_COUNT):
                sites[is_inferred, _BELIEF] = rises[is_inferred] / (rises + falls)[is_inferred]
                _advance_beliefs(*self._state, time)

    def beliefs(self, time: Time | None = None) -> dict[Site, float]:
        """Return each site's probability of being on at ``time``, by default the latest report's.

        The call has no side effects. The result is empty before the first report.
        """
        latest_time = query_time = self._timeline.latest_time
        if latest_time == -math.inf:
            return {}
        if time is not None:
            seconds, time_kind = read_times([time])
            self._timeline.validate_times(seconds, time_kind)
            query_time = float(seconds[0])
        self._prepare_state(latest_time)
        topology, sites, links = self._state[0], self._state[1].copy(), self._state[2].copy()
        for step_time in np.linspace(latest_time, query_time, BELIEF_ITERATION_COUNT):
            _advance_beliefs(topology, sites, links, step_time)
        names, unmodelled = list[Site](self._model.ising.sites), dict[Site, float]()
        for site, row, reading in zip(self._site_indices, self._rows, self._readings, strict=True):
            if row >= 0:
                names[row] = site
            elif reading != UNKNOWN:
                unmodelled[site] = float(reading)
        return dict(zip(names, sites[:, _BELIEF].tolist(), strict=True)) | unmodelled

    @property
    def readings(self) -> dict[Site, bool]:
        """The latest reading of each site whose state is known."""
        pairs = zip(self._site_indices, self._readings.tolist(), strict=True)
        return {site: reading == ON for site, reading in pairs if reading != UNKNOWN}


def compute_log_likelihood(network: NoisyNetwork, changes: StateChanges) -> float:
    """Return the filter's predictive log-likelihood of ``changes``. It is exact without noise."""
    order, rows = changes.order, changes.sites[changes.order]
    topology, sites, links = _create_state(network)
    _advance_beliefs(topology, sites, links, 0.0)
    _process_reports(topology, sites, links, changes.times[order], rows, changes.states[order])
    return float(sites[:, _LOG_LIKELIHOOD].sum())


def _create_state(network: NoisyNetwork) -> tuple[_Topology, Floats, Floats]:
    sites = np.zeros((len(network.fields), _RECOVERY + 1))
    sites[:, _BELIEF], sites[:, _READING] = (1 + np.tanh(network.fields)) / 2, UNKNOWN
    sites[:, _FIELD_ODDS], sites[:, _CLOCK] = np.exp(2 * network.fields), network.clocks
    sites[:, _ONSET], sites[:, _RECOVERY] = network.onsets, network.recoveries
    links = np.zeros((len(network.neighbours), _SENT_DRIFT + 1))
    links[:, _COUPLING_ODDS], links[:, _MESSAGE] = np.exp(2 * network.couplings), 1.0
    return _Topology(*network[:3], network.proposals[OFF], network.proposals[ON]), sites, links


@inline_kernel
def _compute_posterior(prior: float, likelihood_on: float, likelihood_off: float) -> float:
    joint_on = prior * likelihood_on
    return joint_on / (joint_on + (1 - prior) * likelihood_off)


@inline_kernel
def _accumulate_evidence(sites: Floats, site: int, time: float) -> None:
    sites[site, _EVIDENCE] += sites[site, _DRIFT] * (time - sites[site, _EVIDENCE_TIME])
    sites[site, _EVIDENCE_TIME] = time


@inline_kernel
def _update_belief(sites: Floats, site: int, time: float) -> None:
    """Advance the site's belief to ``time``."""
    _accumulate_evidence(sites, site, time)
    belief, evidence = sites[site, _BELIEF], sites[site, _EVIDENCE]
    elapsed, reading = time - sites[site, _BELIEF_TIME], sites[site, _READING]
    if reading != UNKNOWN:
        mean = belief
        if sites[site, _ONSET] > 0 and abs(evidence) > BELIEF_EPSILON:
            evidence = max(-MAX_LOG_ODDS, min(evidence, MAX_LOG_ODDS))
            on = belief * math.exp(evidence)
            mean, belief = math.log(on + (1 - belief)) / evidence, on / (on + (1 - belief))
        rate_if_off = sites[site, _RISE] + sites[site, _RECOVERY if reading == ON else _ONSET]
        sites[site, _LOG_LIKELIHOOD] -= elapsed * (rate_if_off - mean * sites[site, _SELF_DRIFT])
    else:
        # Unobserved flips are possible: apply the exponential of the generator, with the drift.
        rises, falls = sites[site, _RISE] * elapsed, sites[site, _FALL] * elapsed
        tilt = (evidence + rises - falls) / 2
        eigenvalue = math.sqrt(tilt * tilt + rises * falls)
        if eigenvalue > 0:
            scale = math.tanh(eigenvalue) / eigenvalue
            on = belief + scale * (tilt * belief + rises * (1 - belief))
            off = 1 - belief + scale * (falls * belief - tilt * (1 - belief))
            belief = on / (on + off) if on + off > 0 else belief
    sites[site, _BELIEF], sites[site, _EVIDENCE], sites[site, _BELIEF_TIME] = belief, 0.0, time


@inline_kernel
def _send_messages(offsets: Ints, reverse: Ints, sites: Floats, links: Floats, site: int) -> None:
    """Update the factor that the site's belief contributes to each neighbour's odds."""
    belief = sites[site, _BELIEF]
    if sites[site, _ONSET] > 0 or sites[site, _READING] == UNKNOWN:
        belief = sites[site, _BELIEF] = max(BELIEF_EPSILON, min(belief, 1 - BELIEF_EPSILON))
    for link in range(offsets[site], offsets[site + 1]):
        odds = links[link, _COUPLING_ODDS]
        message = (belief * odds + 1 - belief) / (belief + (1 - belief) * odds)
        links[reverse[link], _MESSAGE] = message


@inline_kernel
def _compute_odds(offsets: Ints, sites: Floats, links: Floats, site: int) -> float:
    odds: float = sites[site, _FIELD_ODDS]
    for link in range(offsets[site], offsets[site + 1]):
        odds *= links[link, _MESSAGE]
    return odds


@kernel
def _update_drifts(
    topology: _Topology, sites: Floats, links: Floats, site: int, time: float
) -> None:
    """Recompute the evidence per unit time that no report gives on the site and its neighbours."""
    offsets, neighbours, _, propose_off, propose_on = topology
    odds = _compute_odds(offsets, sites, links, site)
    clock, belief, reading = sites[site, _CLOCK], sites[site, _BELIEF], sites[site, _READING]
    observed_clock = clock * (reading != UNKNOWN)
    rise, fall = base_rates = compute_rates(odds, propose_off, propose_on)
    for link in range(offsets[site], offsets[site + 1]):
        neighbour, coupling_odds = neighbours[link], links[link, _COUPLING_ODDS]
        cavity_odds = odds / links[link, _MESSAGE]
        rise_on, fall_on = compute_rates(cavity_odds * coupling_odds, propose_off, propose_on)
        rise_off, fall_off = compute_rates(cavity_odds / coupling_odds, propose_off, propose_on)
        # The mean rate differs from the rate at the mean odds; correct for one neighbour at a time.
        rise *= (rise_off + sites[neighbour, _BELIEF] * (rise_on - rise_off)) / base_rates[0]
        fall *= (fall_off + sites[neighbour, _BELIEF] * (fall_on - fall_off)) / base_rates[1]
        rate_difference = belief * (fall_off - fall_on) + (1 - belief) * (rise_off - rise_on)
        _accumulate_evidence(sites, neighbour, time)
        sites[neighbour, _DRIFT] += observed_clock * rate_difference - links[link, _SENT_DRIFT]
        links[link, _SENT_DRIFT] = observed_clock * rate_difference
    rise, fall = clock * min(rise, 1.0), clock * min(fall, 1.0)
    drift = rise - fall + (2 * reading - 1) * (sites[site, _RECOVERY] - sites[site, _ONSET])
    drift *= reading != UNKNOWN
    sites[site, _DRIFT] += drift - sites[site, _SELF_DRIFT]
    sites[site, _SELF_DRIFT], sites[site, _RISE], sites[site, _FALL] = drift, rise, fall


@kernel
def _apply_flip(topology: _Topology, sites: Floats, links: Floats, site: int) -> None:
    """Condition on a flipped reading: either a true flip, or the start or end of a glitch."""
    offsets, neighbours, _, propose_off, propose_on = topology
    odds = _compute_odds(offsets, sites, links, site)
    clock, belief, was_on = sites[site, _CLOCK], sites[site, _BELIEF], sites[site, _READING] == ON
    onset, recovery = sites[site, _ONSET], sites[site, _RECOVERY]
    stays_on = belief * (onset if was_on else recovery)
    stays_off = (1 - belief) * (recovery if was_on else onset)
    glitch, rises, falls = stays_on + stays_off + MIN_RATE, clock * (1 - belief), clock * belief
    for link in range(offsets[site], offsets[site + 1]):
        neighbour, coupling_odds = neighbours[link], links[link, _COUPLING_ODDS]
        cavity_odds = odds / links[link, _MESSAGE]
        rise_on, fall_on = compute_rates(cavity_odds * coupling_odds, propose_off, propose_on)
        rise_off, fall_off = compute_rates(cavity_odds / coupling_odds, propose_off, propose_on)
        if_on = glitch + rises * rise_on + falls * fall_on
        if_off = glitch + rises * rise_off + falls * fall_off
        sites[neighbour, _BELIEF] = _compute_posterior(sites[neighbour, _BELIEF], if_on, if_off)
    rise, fall = (1 - belief) * sites[site, _RISE], belief * sites[site, _FALL]
    sites[site, _BELIEF] = (stays_on + rise) / (glitch + rise + fall) if onset else not was_on
    sites[site, _LOG_LIKELIHOOD] += math.log(glitch + rise + fall)


@kernel
def _process_reports(
    topology: _Topology, sites: Floats, links: Floats, times: Floats, rows: Ints, states: States
) -> None:
    offsets, neighbours, reverse, _, _ = topology
    for index in range(len(rows)):
        site, state, time = rows[index], states[index], times[index]
        if site < 0 or sites[site, _READING] == state:
            continue
        start, end = offsets[site], offsets[site + 1]
        for link in range(start - 1, end):  # start - 1 denotes the site itself
            _update_belief(sites, neighbours[link] if link >= start else site, time)
        if sites[site, _READING] + state == OFF + ON:
            _apply_flip(topology, sites, links, site)
        elif state != UNKNOWN:
            onset, recovery = sites[site, _ONSET], sites[site, _RECOVERY]
            prior = max(BELIEF_EPSILON, min(sites[site, _BELIEF], 1 - BELIEF_EPSILON))
            if_on, if_off = (recovery, onset) if state == ON else (onset, recovery)
            sites[site, _BELIEF] = _compute_posterior(prior, if_on, if_off)
        sites[site, _READING] = state
        for link in range(start - 1, end):
            sender = neighbours[link] if link >= start else site
            _send_messages(offsets, reverse, sites, links, sender)
        for link in range(start - 1, end):
            sender = neighbours[link] if link >= start else site
            _update_drifts(topology, sites, links, sender, time)


@kernel
def _advance_beliefs(topology: _Topology, sites: Floats, links: Floats, time: float) -> None:
    for site in range(len(sites)):
        _update_belief(sites, site, time)
        _send_messages(topology.offsets, topology.reverse_links, sites, links, site)
    for site in range(len(sites)):
        _update_drifts(topology, sites, links, site, time)
