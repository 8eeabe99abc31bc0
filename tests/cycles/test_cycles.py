"""Compares the cycle statistics and Algorithms 2 and 3 with brute force and exact values."""

import itertools
import json

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    simulate_sparse_feed,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from internals import get_internals, limit_cycle_sites
from numpy.testing import assert_allclose
from scipy.linalg import expm

from streamising import Estimator, LimitError
from streamising.cli import main
from streamising.cycles.patterns import STATISTICS
from streamising.cycles.ratios import compute_rate_ratios
from streamising.logs import write_log
from streamising.model import (
    Metropolis,
    compare,
    from_edges,
    lattice,
    simulate,
    simulate_chunks,
    tree,
)
from streamising.regression.tables import CountTable

PATH_AND_PAIR = from_edges([(0, 1, 0.8), (1, 2, 0.8), (3, 4, 0.8)], sites=range(6))


def count_naively(rows, statistic, span, i, j, start, end):
    """Return the ordered pair's three counts by definition. The letter None marks a non-flip."""
    events, last_states = [], {}
    for time, site, state in rows:
        if site in (i, j) and (site not in last_states or last_states[site] != state):
            flipped = state is not None and last_states.get(site) is not None
            events += [(time, "ij"[site == j] if flipped else None, state)] * (time >= start)
            last_states[site] = state
    counts, length = np.zeros(3), len(statistic.patterns[0])
    if statistic.on_grid:
        windows = [list(group) for _, group in itertools.groupby(events, lambda e: e[0] // span)]
        groups = [
            group
            for group in windows
            if start <= group[0][0] // span * span <= end - span
            and [int(time % span / span * 8) for time, _, _ in group] == list(range(8))
        ]
    else:
        groups = [events[k : k + length] for k in range(len(events) - length + 1)]
    for group in groups:
        word, lag = "".join(letter or "-" for _, letter, _ in group), group[-1][0] - group[0][0]
        if word in statistic.patterns and lag <= span:
            if statistic.is_signed:
                weight = 4 - 6 * lag / span
                counts += weight * (1 if group[0][2] == group[1][2] else -1), 1, weight**2
            else:
                counts[statistic.patterns.index(word)] += 1
    return counts


FRAGMENTS = st.lists(
    st.sampled_from([*"ijkuv", "iiii", "ii", *STATISTICS["degree8"].patterns, "iijii"]), max_size=40
)


@pytest.mark.parametrize("name", STATISTICS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    fragments=FRAGMENTS, window=st.sampled_from([None, 30.25]), flush_interval=st.integers(3, 50)
)
@example(
    fragments=["k"] * 5 + ["iijjiijj", "iijjjiij", "jiijjiij"] * 4, window=30.25, flush_interval=7
)
def test_accumulators_equal_a_brute_force_count(name, fragments, window, flush_interval):
    """Send one report per time unit: i, j and k flip a site, and u and v make i and j unknown."""
    states, rows = [0, 0, 0], [(0.5 + site, site, 0) for site in range(3)]
    for time, letter in enumerate("".join(fragments) + "k", 3):
        site = "ijkuv".index(letter) % 3
        states[site] = None if letter in "uv" else int(not states[site])
        rows.append((time + 0.5, site, states[site]))
    rows = [(time - 0.5 * (time == 0.5), site, state) for time, site, state in rows]
    estimator = Estimator(window, method="both", statistic=name, span=8.0)
    for count, row in enumerate(rows, 1):
        estimator.observe(*row)
        if count % flush_interval == 0:
            estimator.flush()
    estimator.flush()
    internals, statistic, end = get_internals(estimator), STATISTICS[name], rows[-1][0]
    start, counts = max(0, end - (window or end)), internals.cycles.counts
    for i, j in itertools.combinations(range(3), 2):
        forward = count_naively(rows, statistic, 8, i, j, start, end)
        backward = count_naively(rows, statistic, 8, j, i, start, end)
        assert_allclose(counts[i, j] + counts[j, i], forward + backward)
        assert statistic.is_signed or counts[i, j].tolist() == forward.tolist()
        if not statistic.on_grid:
            reported = estimator.pair(j, i).cycles
            expected = (forward + backward)[slice(1, 2) if statistic.is_signed else ...].sum()
            assert sum(reported.counts.values()) == expected


def enumerate_states(model):
    """Return every configuration, its Gibbs weight, and each site's Glauber rate in it."""
    spins = np.array(list(itertools.product([-1, 1], repeat=model.size)))
    fields = spins @ model.coupling_matrix()
    return spins, np.exp((fields * spins).sum(axis=1) / 2), 1 / (1 + np.exp(2 * spins * fields))


def compute_exact_rate(model, pattern, i, j, span):
    """Return the rate at which ``pattern`` occurs within ``span``, from the chain's generator."""
    spins, weights, rates = enumerate_states(model)
    states, length = np.arange(len(spins)), len(pattern)
    jumps = np.zeros((model.size, len(spins), len(spins)))
    for site in range(model.size):
        jumps[site, states, states ^ 1 << (model.size - 1 - site)] = rates[:, site]
    waiting = jumps.sum(axis=0) - jumps[i] - jumps[j] - np.diag(rates.sum(axis=1))
    steps = [jumps[i if letter == "i" else j] for letter in pattern]
    chain = np.kron(np.diag([1] * (length - 1) + [0]), waiting)
    for k in range(length - 1):
        chain += np.kron(np.outer(np.eye(length)[k], np.eye(length)[k + 1]), steps[k + 1])
    completion = expm(chain * span)[: len(spins), -len(spins) :].sum(axis=1)
    return weights / weights.sum() @ steps[0] @ completion


@pytest.mark.parametrize(
    ("name", "span", "published"), [("degree5", 1.0, 1.55278e-4), ("degree8", 3.0, 1.16076e-5)]
)
def test_means_match_the_exact_values(name, span, published):
    path, duration = from_edges([(0, 1, 0.8), (1, 2, 0.8)]), 6e6
    patterns = STATISTICS[name].patterns
    exact = np.array([compute_exact_rate(path, pattern, 1, 0, span) for pattern in patterns])
    assert exact @ [1, -2, 1] == pytest.approx(published, rel=1e-4)
    estimator = Estimator(statistic=name, span=span, detect_changes=False)
    for chunk in simulate_chunks(path, duration):
        estimator.observe_many(*chunk)
    counts = estimator.pair(1, 0).cycles.counts
    observed = np.array([counts[p.replace("i", "a").replace("j", "b")] for p in patterns])
    assert np.all(np.abs(observed - exact * duration) < 4 * np.sqrt(exact * duration))


def test_s2_matches_its_exact_mean_and_its_weights_remove_the_bias():
    """Unweighted, Z / T is 0.026188 on the edge at span 0.25, and Z / N is 0.631."""
    path, duration = from_edges([(0, 1, 0.8), (1, 2, 0.8)]), 2e6
    estimator, _ = run_estimator(*simulate(path, duration), span=0.25)
    edge, non_edge = estimator.pair(0, 1).cycles, estimator.pair(0, 2).cycles
    exact_size = sum(compute_exact_rate(path, pattern, 0, 1, 0.25) for pattern in ("ij", "ji"))
    assert exact_size == pytest.approx(2.61880e-2 / 0.631, rel=2e-3)
    assert edge.size == pytest.approx(exact_size * duration, abs=4 * np.sqrt(edge.size))
    # The weights extrapolate to lag 0, where both flips see the same state of the other sites.
    spins, weights, rates = enumerate_states(path)
    double_flips = weights * rates[:, 0] * rates[np.arange(8) ^ 4, 1]
    per_lag = 2 * double_flips @ (spins[:, 0] * spins[:, 1]) / weights.sum()
    assert edge.total == pytest.approx(per_lag * 0.25 * duration, abs=4 * edge.variance**0.5)
    assert abs(non_edge.z) < 3.5


def test_algorithm_3_on_exact_rates():
    configs = np.arange(8)
    spins = 2 * (configs[:, None] >> np.arange(3) & 1) - 1
    rates = 1 / (1 + np.exp(2 * spins[:, 0] * (0.3 + spins[:, 1:] @ [0.8, -0.4])))
    assert rates[4:] == pytest.approx([0.141851, 0.858149, 0.802184, 0.197816], abs=1e-6)
    dwell = np.random.default_rng(0).uniform(100, 900, 8)
    table = CountTable(configs, np.column_stack([rates * dwell, dwell, 0 * dwell]))
    ratios = compute_rate_ratios(table, 2)
    couplings = ratios.evidence[:, 0] / ratios.evidence[:, 1]
    assert couplings == pytest.approx([0.8, -0.4])
    assert ratios.estimate_field(couplings, np.zeros(2))[0] == pytest.approx(0.3)


def test_a_reversible_chain_that_is_neither_glauber_nor_metropolis():
    """Each clock is a random function of the neighbours' states, which preserves reversibility."""
    rng = np.random.default_rng(0)
    model = from_edges(
        [(0, 1, 0.6), (1, 2, -0.4), (2, 3, 0.5), (0, 3, 0.3)], fields=[0.2, 0, -0.3, 0.1]
    )
    states, bits = np.arange(16)[:, None], 1 << np.arange(4)
    spins = 2 * (states & bits > 0) - 1
    neighbours = (model.coupling_matrix() != 0) @ bits
    clocks = rng.uniform(0.2, 2, (16, 4))[states & neighbours, np.arange(4)]
    rates = clocks * np.exp(-spins * (spins @ model.coupling_matrix() + model.fields))
    totals = rates.sum(axis=1)
    cdfs = (rates.cumsum(axis=1) / totals[:, None]).tolist()
    state, path, sites = 0, [], []
    for draw in rng.random(300_000).tolist():
        path.append(state)
        sites.append(site := sum(draw > probability for probability in cdfs[state][:3]))
        state ^= 1 << site
    times = (rng.exponential(size=len(path)) / totals[path]).cumsum()
    estimator, updates = run_estimator(times, sites, spins[path, sites] < 0, method="cycles")
    comparison = compare(graph := estimator.graph(), model)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)
    assert (comparison.covered, comparison.largest_error < 0.015) == (4, True)
    assert [graph.fields[site] for site in range(4)] == pytest.approx(model.fields, abs=0.02)


@pytest.mark.parametrize("options", [{}, {"dynamics": Metropolis(0.7, 0.3)}])
def test_the_graph_stays_exact_when_the_span_bias_becomes_significant(options):
    model, reports = simulate_sparse_feed(100_000, **options)
    estimator, updates = run_estimator(*reports, method="cycles", span=6.0)
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(model)
    )
    non_edges = [
        p for p in itertools.combinations(range(12), 2) if {*p} not in get_true_pairs(model)
    ]
    assert any(abs(estimator.pair(*pair).cycles.z) > 6 for pair in non_edges)


def test_algorithm_2_finds_the_edge_that_a_square_cannot():
    estimator, updates = run_estimator(
        *simulate(PATH_AND_PAIR, 2e6), method="cycles", statistic="degree5"
    )
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(PATH_AND_PAIR)
    assert abs(estimator.pair(3, 4).cycles.z) < 4 < estimator.pair(0, 1).cycles.z


def test_the_span_follows_the_flip_rates_in_any_unit():
    _, (times, sites, states) = simulate_sparse_feed(8000)
    graphs = []
    for unit in (1, 1 / 1024):
        estimator, _ = run_estimator(times * unit, sites, states, method="cycles")
        assert estimator.pair(0, 1).cycles.span / unit == pytest.approx(1.1, rel=0.4)
        graphs.append(estimator.graph().edges)
    assert graphs[0] == graphs[1] != ()


def test_both_reports_whether_the_cycle_statistics_agree():
    """Sites 0 and 2 are correlated only through site 1, which is not reported."""
    model = from_edges([(0, 1, 0.9), (1, 2, 0.9), (3, 4, -0.5)], clocks=[1, 0.3, 1, 1, 1])
    times, sites, states = simulate(model, 60_000)
    reports = times[sites != 1], sites[sites != 1], states[sites != 1]
    estimator, updates = run_estimator(*reports, method="both")
    assert next(u.cycles for u in updates if u.kind == "confirmed") == "too little data"
    agreements = {(edge.a, edge.b): edge.cycles for edge in estimator.graph().likely}
    assert agreements == {(3, 4): "agree"}
    assert [cause.sites for cause in estimator.graph().latent_causes] == [(0, 2)]
    cycles = estimator._pipeline.state.caches.statistics.cycles
    assert cycles.classify_agreement((0, 1), 0.6) == "disagree"  # the indices of sites 0 and 2
    expected = [edge.coupling for edge in run_estimator(*reports)[0].graph().edges]
    assert [edge.coupling for edge in estimator.graph().edges] == expected


def test_window_batches_and_checkpoints(tmp_path):
    _, reports = simulate_sparse_feed(30_000)
    reports = merge_feeds(reports, ([9000, 20_000], [3, 4], [np.nan, np.nan]))
    options = {"method": "cycles", "window": 12_000}
    reference, expected = run_estimator(*reports, **options)
    estimator, updates = Estimator(**options), []
    for batch in zip(*(np.array_split(column, 7) for column in reports), strict=True):
        updates += estimator.observe_many(*batch)
        estimator.save(tmp_path / "state")
        estimator = Estimator.load(tmp_path / "state")
    assert updates + estimator.flush() == expected
    edge = reference.graph().edges[0]
    recounted = reference.pair(edge.a, edge.b).cycles
    a, b = map(reference.sites.index, (edge.a, edge.b))
    ratio, _ = get_internals(reference).cycles.estimate_ratio(a, b)
    assert ratio == recounted.total / recounted.size


def test_above_the_site_limit_cycles_raises_and_both_continues(monkeypatch):
    with pytest.raises(LimitError, match="3,000 sites"):
        Estimator(method="cycles").observe_many(np.zeros(3001), np.arange(3001), np.ones(3001))
    limit_cycle_sites(monkeypatch, 10)
    edges = run_estimator(*simulate_sparse_feed()[1], method="both")[0].graph().edges
    assert (len(edges), {edge.cycles for edge in edges}) == (18, {None})


def test_replay_accepts_the_method_option(tmp_path, capsys):
    write_log(log := tmp_path / "log.csv", [simulate(PATH_AND_PAIR, 20_000)], PATH_AND_PAIR.sites)
    assert main(["replay", str(log), "--method", "cycles", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["edges"]) == 3
    assert main(["replay", str(log), "--method", "both"]) == 0
    assert capsys.readouterr().out.count(" agree") == 3


def test_a_hidden_common_cause_is_not_confirmed_however_long_the_log():
    times, sites, states = simulate(tree(4, 0.8, branching=3), 1e6)
    reports = times[sites > 0], sites[sites > 0], states[sites > 0]
    assert not get_ever_confirmed_pairs(run_estimator(*reports, method="cycles")[1])


def test_both_methods_name_a_hidden_common_cause():
    times, sites, states = simulate(tree(4, 0.8, branching=3), 4e4)
    reports = times[sites > 0], sites[sites > 0], states[sites > 0]
    graph = run_estimator(*reports, method="both")[0].graph()
    assert not graph.edges and [cause.sites for cause in graph.latent_causes] == [(1, 2, 3)]


def test_the_span_suits_sites_that_are_rarely_on():
    estimator, _ = run_estimator(*simulate(lattice((6,), 0.5, fields=-2), 1e7), method="both")
    assert [edge.cycles for edge in estimator.graph().edges] == ["agree"] * 5


def test_isolated_edges_are_not_retracted_by_spurious_proposals():
    model = from_edges([(2 * k, 2 * k + 1, 0.3) for k in range(30)])
    options = {"method": "cycles", "statistic": "degree5", "window": 1000, "detect_changes": False}
    _, updates = run_estimator(*simulate(model, 6e4, seed=1), **options)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model)
    assert not [update for update in updates if update.kind == "retracted"]
