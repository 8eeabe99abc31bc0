"""Compares the incremental counters and scores with naive implementations."""

from collections import defaultdict

import numpy as np
import pytest
from feeds import merge_feeds, run_estimator, simulate_sparse_feed
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import get_internals
from numpy.testing import assert_allclose

from streamising import Estimator
from streamising.eventlog.segments import iter_segments
from streamising.regression.fit import FIELD
from streamising.regression.tables import DWELL, FLIPS, tabulate_segments


def count_naively(reports, model_sites, start, end):
    """Return {configuration: [flips of model_sites[0], dwell time]} between two times."""
    table, last_states, last_time = defaultdict(lambda: [0, 0.0]), {}, start
    for time, site, state in [*reports, (end, None, None)]:
        if time >= start and all(last_states.get(k) is not None for k in model_sites):
            cell = table[sum(int(last_states[k]) << bit for bit, k in enumerate(model_sites))]
            cell[0] += site == model_sites[0] and state is not None and state != last_states[site]
            cell[1] += time - last_time
        last_states[site], last_time = state, max(time, start)
    return table


def to_dense(table, width):
    return np.array([table.get(config, [0, 0.0]) for config in range(1 << width)], float)


def to_rows(times, sites, states):
    states = [None if np.isnan(state) else state for state in states.astype(float).tolist()]
    return list(zip(times.tolist(), sites.tolist(), states, strict=True))


@pytest.mark.parametrize("options", [{}, {"window": 700.0}, {"max_flips": 3000}])
def test_tables_equal_a_recount_while_active_sets_change(options):
    _, reports = simulate_sparse_feed(2500)
    rng = np.random.default_rng(0)
    dropouts = rng.uniform(0, 2500, 60), rng.integers(0, 12, 60), np.full(60, np.nan)
    reports = merge_feeds(reports, dropouts)
    internals = get_internals(run_estimator(*reports, **options)[0])
    rows = to_rows(*reports)
    # The event budget evicts the event at the start time itself.
    start = np.nextafter(internals.log.start_time, np.inf) if options else 0.0
    assert (start > 0) == bool(options)
    for site, model in enumerate(internals.models):
        assert len(model.sites) >= 3
        expected = to_dense(count_naively(rows, model.sites, start, rows[-1][0]), len(model.sites))
        counts = internals.counters.get_table(site).counts
        assert_allclose(counts[:, [FLIPS, DWELL]], expected, atol=1e-8)


def test_table_of_a_wide_model_equals_a_recount():
    _, reports = simulate_sparse_feed(300, sites=30)
    model_sites = list(range(29, 3, -1))
    [segments] = iter_segments(
        get_internals(run_estimator(*reports)[0]).log.get_history(), [model_sites]
    )
    table, _ = tabulate_segments(segments, len(model_sites))
    expected = count_naively(to_rows(*reports), model_sites, 0.0, reports.times[-1])
    assert sorted(table.configs) == sorted(expected)
    assert_allclose(table.counts[:, :2], [expected[config] for config in table.configs], atol=1e-9)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    steps=st.lists(
        st.tuples(st.integers(1, 9), st.integers(0, 2), st.sampled_from([0, 1, None])), max_size=60
    ),
    window=st.none() | st.sampled_from([7.5, 40.5]),
    flush_interval=st.integers(1, 70),
)
def test_pair_counters_equal_a_recount(steps, window, flush_interval):
    rows, estimator = [(0.0, 0, 1), (0.0, 1, 0)], Estimator(window)
    for gap, site, state in steps:
        rows.append((rows[-1][0] + gap, site, state))
    for count, row in enumerate(rows, 1):
        estimator.observe(*row)
        if count % flush_interval == 0:
            estimator.flush()
    end = rows[-1][0]
    start, pair = max(0, end - (window or end)), estimator.pair(0, 1)
    table_a = to_dense(count_naively(rows, [0, 1], start, end), 2)
    table_b = to_dense(count_naively(rows, [1, 0], start, end), 2)
    assert_allclose(pair.flips_of_a, table_a[:, 0].reshape(2, 2).T)
    assert_allclose(pair.flips_of_b, table_b[:, 0].reshape(2, 2))
    assert_allclose(pair.dwell, table_b[:, 1].reshape(2, 2))


def test_no_dwell_or_flip_crosses_between_runs():
    estimator = Estimator()
    estimator.observe_many([0, 0, 4, 5], ["a", "b", "a", "b"], [0, 0, 1, 0])
    estimator.new_run()
    estimator.observe_many([-9, -9, -7], ["a", "b", "b"], [0, 1, 0])
    pair = estimator.pair("a", "b")
    assert pair.dwell.tolist() == [[4, 2], [1, 0]]
    assert (pair.flips_of_a.sum(), pair.flips_of_b.sum()) == (1, 1)
    assert (estimator.counts.runs, estimator.counts.flips, estimator.counts.repeats) == (2, 2, 1)


def test_with_initial_off_a_late_site_is_off_from_the_start():
    estimator = Estimator(initial="off")
    estimator.observe_many([0, 3], ["a", "a"], [1, 1])
    estimator.new_run()
    estimator.observe_many([0, 2, 6], ["a", "b", "b"], [0, 1, 0])
    estimator.flush()
    assert estimator.pair("a", "b").dwell.tolist() == [[2, 4], [3, 0]]
    assert get_internals(estimator).counters.get_table(1).counts[:, :2].tolist() == [[1, 5], [1, 4]]


def test_screen_scores_equal_their_defining_integral():
    _, (times, sites, states) = simulate_sparse_feed(1500)
    internals = get_internals(run_estimator(times, sites, states)[0])
    assert {model.link for model in internals.models} == {"glauber"}
    internals.screen.rescore(internals.log.get_history())
    models = internals.models

    spins = 2.0 * states[:12] - 1
    initial_spins, expected = spins.copy(), np.zeros((12, 12))
    for k in range(12, len(times)):
        fields = np.array(
            [m.theta[FIELD] + m.theta[FIELD + 1 :] @ spins[m.sites[1:]] for m in models]
        )
        rates = np.array([m.clock for m in models]) / (1 + np.exp(2 * spins * fields))
        residuals = (np.arange(12) == sites[k]) - rates * (times[k] - times[k - 1])
        expected += np.outer(spins - initial_spins, (-spins - np.tanh(fields)) * residuals)
        spins[sites[k]] *= -1
    off_diagonal = ~np.eye(12, dtype=bool)
    # The screen reads rates from a lookup table, which is accurate to about one percent.
    [shard] = internals.screen.pool.shards
    error = (shard.scores[0, :12, :12] - expected)[off_diagonal]
    assert np.sqrt(np.mean(error**2)) < 0.15 * expected[off_diagonal].std()
