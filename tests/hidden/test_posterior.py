"""Belief propagation, compared with exact enumeration."""

import itertools
import math

import numpy as np
import pytest

from streamising.errors import InputError
from streamising.hidden import Network, Posterior, cayley_tree
from streamising.model import from_edges, lattice
from streamising.results.graph import Edge, Graph, SiteSummary


def sample_forest(rng, size=9):
    names = rng.permutation(size)
    edges = [(rng.integers(child), child) for child in range(1, size) if rng.random() < 0.85]
    return names[np.array(edges)]


def enumerate_states(network, readings=None, false_on=0.05, false_off=0.05, labels=None):
    """Return every joint state, in binary order, and its log weight."""
    on = np.array(list(itertools.product([False, True], repeat=network.size)))
    spins, (a, b) = 2.0 * on - 1, network.pairs.T
    log_weights = (spins[:, a] * spins[:, b]) @ network.couplings + spins @ network.fields
    if readings is not None:
        reads_on = np.where(on, 1 - false_off, false_on)
        likelihoods = np.where(
            np.isnan(readings), 1, np.where(readings == 1, reads_on, 1 - reads_on)
        )
        with np.errstate(divide="ignore"):
            log_weights += np.log(likelihoods).sum(axis=1)
    for site, label in (labels or {}).items():
        log_weights[on[:, site] != label] = -np.inf
    return on, log_weights


def assert_matches_enumeration(posterior, on, log_weights, tolerance=1e-9):
    weights = np.exp(log_weights - log_weights.max())
    expected = weights @ on / weights.sum()
    assert posterior.marginals().probabilities == pytest.approx(expected, abs=tolerance)
    is_selected = (on == posterior.likeliest().on).all(axis=1)
    assert log_weights[is_selected][0] == pytest.approx(log_weights.max(), rel=1e-13, abs=1e-9)


@pytest.mark.parametrize("scale", [0.5, 3, 1e3, 1e6])
def test_forests_are_exact(scale):
    rng = np.random.default_rng(0)
    for _ in range(40):
        pairs = sample_forest(rng)
        network = Network(9, pairs, rng.normal(0, scale, len(pairs)), rng.normal(0, 0.5, 9))
        readings = rng.choice([0, 1, np.nan], 9)
        false_on, false_off = rng.uniform(0, 0.6, (2, 9)) * (rng.random((2, 9)) < 0.8)
        false_on[0] = false_off[0] = 0.1
        evidence = {"false_on": false_on, "false_off": false_off, "labels": {0: rng.integers(2)}}
        posterior = Posterior(network, readings, **evidence)
        assert_matches_enumeration(
            posterior, *enumerate_states(network, readings, **evidence), 1e-8
        )
        marginals = posterior.marginals()
        assert marginals.exact and marginals.converged and marginals.sweeps == 0


def test_likeliest_state_is_optimal_with_ties():
    rng = np.random.default_rng(1)
    for field_scale in (0, 1) * 40:
        pairs = sample_forest(rng)
        fields = field_scale * rng.integers(-1, 2, 9)
        network = Network(9, pairs, rng.choice([-1, 1], len(pairs)), fields)
        assert_matches_enumeration(Posterior(network), *enumerate_states(network))


def test_label_breaks_loop():
    ring = Network.of(lattice((7,), 0.9, periodic=True, fields=np.linspace(-1, 1, 7)))
    posterior = Posterior(ring, labels={3: False})
    assert posterior.marginals().exact and not Posterior(ring).marginals().exact
    assert_matches_enumeration(posterior, *enumerate_states(ring, labels={3: False}))


def test_weak_loops_with_branches_approximate_enumeration():
    rng = np.random.default_rng(2)
    pairs = [*lattice((3, 3)).pairs.tolist(), (4, 9), (9, 10), (0, 11)]
    for _ in range(10):
        network = Network(12, pairs, rng.uniform(-0.3, 0.3, 15), rng.normal(0, 0.2, 12))
        readings = rng.choice([0, 1, np.nan], 12)
        posterior = Posterior(network, readings)
        assert_matches_enumeration(posterior, *enumerate_states(network, readings), 2e-3)
        marginals = posterior.marginals()
        assert marginals.converged and not marginals.exact and marginals.sweeps > 1


def test_ties_on_loops_break_consistently():
    on = Posterior(lattice((4, 4), -1.0)).likeliest().on.reshape(4, 4)
    assert (on[1:] != on[:-1]).all() and (on[:, 1:] != on[:, :-1]).all()


def build_spin_glass(seed):
    rng = np.random.default_rng(seed)
    pairs = list(itertools.combinations(range(8), 2))
    return Network(8, pairs, rng.choice([-2, 2], 28), rng.normal(0, 0.1, 8))


def test_damping_makes_oscillating_messages_converge():
    assert not Posterior(build_spin_glass(4), damping=0).marginals().converged
    assert Posterior(build_spin_glass(4)).marginals().converged


def test_nonconvergence_is_reported_and_decodes_to_local_optimum():
    glass = build_spin_glass(0)
    posterior = Posterior(glass, damping=0, max_sweeps=200)
    marginals, likeliest = posterior.marginals(), posterior.likeliest()
    assert not marginals.converged and marginals.sweeps == 200 and marginals.residual > 0.01
    assert not likeliest.converged
    on, log_weights = enumerate_states(glass)
    distance = (on != likeliest.on).sum(axis=1)
    assert log_weights[distance == 0][0] >= log_weights[distance == 1].max()


def test_heavy_damping_is_not_reported_as_convergence():
    grid = lattice((3, 3), fields=0.3)
    assert not Posterior(grid, damping=1 - 1e-12, max_sweeps=20).marginals().converged


def test_learned_graph_with_site_that_never_flipped():
    sites = {
        name: SiteSummary(name, 9, field, -1, 1, 1, "glauber", 0, ())
        for name, field in {"pump": 0.2, "valve": -0.1, "idle": math.nan}.items()
    }
    edges = (Edge("valve", "pump", 0.8, 0, 1, 50, True), Edge("idle", "pump", 1, 0, 2, 3, False))
    graph = Graph(likely=edges, sites=sites)
    equivalent_model = from_edges([("pump", "valve", 0.8)], list(sites), fields=[0.2, -0.1, 0])
    posterior = Posterior(graph, {"pump": True, "idle": None}, error_rate={"pump": 0.05})
    assert_matches_enumeration(
        posterior, *enumerate_states(equivalent_model, np.array([1, np.nan, np.nan]))
    )
    assert posterior.marginals()["idle"] == 0.5 and posterior.likeliest()["valve"] is True
    assert Posterior(Network.of(graph, likely=True), {"pump": 1}).marginals()["idle"] > 0.8


def test_reading_encodings_are_equivalent():
    chain = lattice((3,))
    encodings = [1, 0, None], [1, -1, math.nan], {0: True, 1: False}
    results = {tuple(Posterior(chain, readings).marginals().log_odds) for readings in encodings}
    assert len(results) == 1


def test_million_site_chain_matches_closed_form():
    chain = cayley_tree(1, 10**6, 7.0, half=True)
    posterior = Posterior(chain, labels={0: True})
    expected = (1 + np.exp(np.arange(chain.size) * math.log(math.tanh(7.0)))) / 2
    assert np.abs(posterior.marginals().probabilities - expected).max() < 1e-8
    assert posterior.likeliest().on.all()


def test_opposite_labels_on_huge_couplings_cancel_exactly():
    posterior = Posterior(lattice((3,), 1e100), {1: True}, labels={0: True, 2: False})
    assert posterior.marginals().probabilities == pytest.approx([1, 0.95, 0])


def test_huge_couplings_pool_all_readings():
    tree = cayley_tree(2, 10, 1e200)
    readings = np.random.default_rng(4).integers(2, size=tree.size)
    log_odds = Posterior(tree, readings, error_rate=0.2).marginals().log_odds
    assert log_odds == pytest.approx((2 * readings - 1).sum() * math.log(4), abs=1e-8)


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"readings": {1: 1}, "error_rate": 0, "labels": {1: 0}}, "1 is labelled off but reads on"),
        ({"readings": {1: 1}, "false_on": 0, "false_off": 1}, "in either state"),
        ({"readings": [1, 0]}, "each of the 3 sites"),
        ({"readings": 1}, "each of the 3 sites"),
        ({"readings": [1, 0, -1]}, "both 0 and -1"),
        ({"readings": [1, 0, 0.5]}, "0.5 for site 2"),
        ({"readings": ["on", "off", "on"]}, "Use numbers"),
        ({"labels": {-1: True}}, "no site -1"),
        ({"labels": {"fan": True}}, "no site 'fan'"),
        ({"error_rate": 1.5}, "from 0 to 1"),
        ({"readings": {2: 1}, "error_rate": {1: 0.1}}, "site 2 is missing"),
        ({"damping": 1}, "damping is 1"),
        ({"tolerance": 0}, "tolerance is 0"),
        ({"max_sweeps": 0}, "max_sweeps is 0"),
    ],
)
def test_invalid_evidence_or_setting_is_rejected(settings, pattern):
    with pytest.raises(InputError, match=pattern):
        Posterior(Network(3, [(0, 1)], 0.5), **settings)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: Posterior(Graph()), "no sites"),
        (lambda: Posterior(np.eye(2)), "Pass a Graph"),
        (lambda: Network(0), "1 or more"),
        (lambda: Network(2, [(0, 2)], 1), "ends at site 2"),
        (lambda: Network(2, [(0, 1), (1, 0)], 1), "listed twice"),
        (lambda: Network(2, [(0, 1)], 1e300), "or less"),
    ],
)
def test_invalid_model_is_rejected(call, pattern):
    with pytest.raises(InputError, match=pattern):
        call()
