"""Transformations of the input that must not change the result."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    merge_feeds,
    run_estimator,
    sample_state_matrix,
    simulate_sparse_feed,
)
from internals import get_internals

from streamising import CodedSites, Estimator


@pytest.fixture(scope="module")
def reports():
    return simulate_sparse_feed(1500)[1]


@pytest.fixture(scope="module")
def irregular_reports(reports):
    """Reports with ties, repeats, unknown states, a late site and a feed gap."""
    rng = np.random.default_rng(1)
    extra_reports = (
        rng.uniform(0, 1500, 300),
        rng.integers(0, 12, 300),
        rng.choice([0, 1, np.nan], 300),
    )
    times, sites, states = merge_feeds(reports, extra_reports)
    is_reported = (sites != 5) | (times > 400)
    times += 300 * (times > 800)
    return times[is_reported].round(1), sites[is_reported], states[is_reported]


def get_couplings(graph, rename_site=lambda site: site):
    return {
        frozenset((rename_site(edge.a), rename_site(edge.b))): edge.coupling for edge in graph.edges
    }


@pytest.mark.parametrize("options", [{}, {"window": 600}, {"max_flips": 2500, "initial": "off"}])
@pytest.mark.parametrize("split_count", [3, 200, "every report"])
def test_batch_boundaries(irregular_reports, split_count, options):
    reference, expected = run_estimator(*irregular_reports, **options)
    estimator, updates = Estimator(**options), []
    if split_count == "every report":
        for row in zip(*(column.tolist() for column in irregular_reports), strict=True):
            updates += estimator.observe(*row)
    else:
        split_indices = np.sort(
            np.random.default_rng(split_count).integers(0, len(irregular_reports[0]), split_count)
        )
        for batch in zip(
            *(np.split(column, split_indices) for column in irregular_reports), strict=True
        ):
            updates += estimator.observe_many(*batch)
            estimator.graph()
            if len(batch[0]) and batch[0][0] > 1:
                estimator.pair(0, 1)
    assert updates + estimator.flush() == expected
    assert estimator.graph().to_dict() == reference.graph().to_dict()
    assert estimator.counts == reference.counts
    assert len(reference.graph().edges) > 10


def test_batch_boundaries_in_a_feed_longer_than_the_commit_size():
    _, reports = simulate_sparse_feed(120_000)
    reference, expected = run_estimator(*reports)
    estimator, updates = Estimator(), []
    for batch in zip(*(np.array_split(column, 37) for column in reports), strict=True):
        updates += estimator.observe_many(*batch)
    assert updates + estimator.flush() == expected
    scores, expected_scores = (
        get_internals(instance).screen.pool.shards[0].scores for instance in (estimator, reference)
    )
    assert np.array_equal(scores, expected_scores)


@pytest.mark.parametrize(("origin", "unit"), [(-1e4, 1), (1.7e9, 60), (0, 1e-9), (1.7e18, 1e9)])
def test_origin_and_unit_of_time(reports, origin, unit):
    reference, expected = run_estimator(*reports, window=900)
    times = origin + unit * reports.times
    rescaled, updates = run_estimator(times, reports.sites, reports.states, window=900 * unit)
    assert [(u.kind, u.a, u.b, u.site) for u in updates] == [
        (u.kind, u.a, u.b, u.site) for u in expected
    ]
    assert get_couplings(rescaled.graph()) == pytest.approx(
        get_couplings(reference.graph()), abs=1e-5
    )
    assert rescaled.graph().clocks[0] * unit == pytest.approx(reference.graph().clocks[0], rel=1e-4)


@pytest.mark.parametrize("zone", [None, UTC])
def test_datetimes_are_returned_as_datetimes(reports, zone):
    start = datetime(2026, 3, 1, tzinfo=zone)
    times = [start + timedelta(seconds=time) for time in reports.times.tolist()]
    estimator, updates = run_estimator(times, *reports[1:], window=timedelta(minutes=15))
    reference, _ = run_estimator(*reports, window=900)
    assert get_couplings(estimator.graph()) == pytest.approx(
        get_couplings(reference.graph()), abs=1e-4
    )
    assert estimator.graph().time == times[-1]
    assert all(start < update.time <= times[-1] for update in updates)


@pytest.mark.parametrize(
    "rename_site", [lambda k: 11 - k, lambda k: -(10**12) * k, lambda k: f"pump {k * 7 % 12} ü"]
)
def test_site_names(reports, rename_site):
    names = [rename_site(k) for k in range(12)]
    expected = get_couplings(run_estimator(*reports)[0].graph(), rename_site)
    site_list = [names[k] for k in reports.sites]
    for sites in (site_list, np.array(site_list), CodedSites(names, reports.sites)):
        graph = run_estimator(reports.times, sites, reports.states)[0].graph()
        assert get_couplings(graph) == expected
        assert {type(site) for site in graph.sites} == {type(names[0])}


def test_order_of_sites_inside_a_tie(reports):
    times = reports.times.round(1)
    times[12:] += 0.1
    results = []
    for direction in (1, -1):
        order = np.lexsort((direction * reports.sites * (times > 0), times))
        results.append(run_estimator(times[order], reports.sites[order], reports.states[order])[1])
    assert results[0] == results[1]


def test_a_state_matrix_equals_its_reports(reports):
    sample_times = np.arange(0, 1500, 0.25)
    matrix = sample_state_matrix(reports, sample_times)
    estimator = Estimator()
    updates = estimator.observe_states(sample_times, 2 * matrix.astype(int) - 1) + estimator.flush()
    flat_reports = (
        np.repeat(sample_times, 12),
        np.tile(np.arange(12), len(sample_times)),
        matrix.ravel(),
    )
    assert updates == run_estimator(*flat_reports)[1]
    assert len(get_edge_pairs(estimator.graph().edges)) == 18


def test_inputs_are_not_modified_and_a_second_flush_returns_nothing(irregular_reports):
    originals = [column.copy() for column in irregular_reports]
    estimator, _ = run_estimator(*irregular_reports)
    graph = estimator.graph()
    assert estimator.flush() == []
    assert estimator.graph().to_dict() == graph.to_dict()
    for column, original in zip(irregular_reports, originals, strict=True):
        assert np.array_equal(column, original, equal_nan=True)


def test_a_thread_can_continue_learning_after_the_main_thread_exits():
    program = """
import threading
from streamising import Estimator
from streamising.model import simulate, tree

def observe_reports(estimator, reports):
    threading.main_thread().join()
    estimator.observe_many(*reports)
    print(len(estimator.graph().edges))

threading.Thread(target=observe_reports, args=(Estimator(), simulate(tree(4, 0.5), 2e5))).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert result.stdout.strip() == b"3"


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    _, reports = simulate_sparse_feed(600, sites=400)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(
            "streamising.screening.shard_pool.get_thread_count", lambda count=count: count
        )
        results.append(repr(run_estimator(*reports)[1]))
    assert results[0] == results[1] and "confirmed" in results[0]
