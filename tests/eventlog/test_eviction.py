"""A site far above its share of the event budget loses its own history, not that of the others."""

import json
import logging
from dataclasses import asdict

import numpy as np
import pytest
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    simulate_sparse_feed,
)
from internals import get_engine_state, get_internals
from numpy.testing import assert_allclose

from streamising import Estimator
from streamising.cli import main
from streamising.live.input_warnings import InputWarningLogger

MAX_FLIPS, CHATTER_FLIP_COUNT = 20_000, 120_000
MODEL, QUIET_FEED = simulate_sparse_feed(2000)


def build_chattering_feed(site):
    """Return ``QUIET_FEED``, in which ``site`` chatters for the last 100 units of time."""
    times, sites, _ = QUIET_FEED
    flip_times = np.sort(np.random.default_rng(0).uniform(1900, 2000, CHATTER_FLIP_COUNT))
    is_kept = (sites != site) | (times < 1900)
    chatter = [column[1:] for column in build_toggle_feed(site, flip_times)]
    return merge_feeds([column[is_kept] for column in QUIET_FEED], chatter)


@pytest.mark.parametrize("site", [0, 12])
@pytest.mark.parametrize("detect_changes", [True, False])
def test_a_chattering_site_evicts_only_its_own_flips(site, detect_changes):
    feed = build_chattering_feed(site)
    estimator, updates = run_estimator(*feed, max_flips=MAX_FLIPS, detect_changes=detect_changes)
    graph, counts = estimator.graph(), estimator.counts
    expected_counts = np.bincount(QUIET_FEED[1]) - 1
    assert all(graph.sites[k].flips == expected_counts[k] for k in range(1, 12))
    assert counts.forgotten_by_site == {site: counts.forgotten}
    assert counts.forgotten == counts.flips - sum(item.flips for item in graph.sites.values())
    assert get_internals(estimator).log.retained_count <= MAX_FLIPS
    assert get_edge_pairs(graph.edges) >= {p for p in get_true_pairs(MODEL) if site not in p}
    assert get_edge_pairs(u for u in updates if u.kind == "confirmed") <= get_true_pairs(MODEL)


def test_a_site_that_alternates_with_unknown_evicts_only_its_own_events():
    times = np.linspace(1900, 2000, 60_000)
    flapping = times, np.full(len(times), 12), np.resize([1, np.nan], len(times))
    estimator, _ = run_estimator(*merge_feeds(QUIET_FEED, flapping), max_flips=MAX_FLIPS)
    assert estimator.counts.forgotten == 0
    assert get_internals(estimator).log.retained_count <= MAX_FLIPS


@pytest.mark.parametrize("options", [{"method": "both"}, {"window": 1500}])
def test_caches_equal_a_recount_after_evictions(options):
    feed = build_chattering_feed(0)
    estimator, _ = run_estimator(*feed, max_flips=MAX_FLIPS, detect_changes=False, **options)
    before = get_internals(estimator)
    times, codes = before.log.get_events(before.log.start, before.log.committed)
    assert (np.diff(times) >= 0).all()
    assert before.log.event_counts.tolist() == np.bincount(codes >> 5).tolist()
    estimator.configure(span=before.cycles and before.cycles.span)
    get_engine_state(estimator).rebuild_caches(estimator.sites)
    after = get_internals(estimator)
    assert_allclose(before.counters.counts[:, :2], after.counters.counts[:, :2], atol=1e-6)
    if before.cycles:
        assert_allclose(before.cycles.counts, after.cycles.counts)


@pytest.mark.parametrize("has_cache", [True, False])
def test_evictions_are_independent_of_batching_and_checkpoints(tmp_path, monkeypatch, has_cache):
    feed = build_chattering_feed(0)
    expected, expected_updates = run_estimator(*feed, max_flips=MAX_FLIPS)
    estimator, updates = Estimator(max_flips=MAX_FLIPS), []
    for rows in np.array_split(np.arange(len(feed[0])), 7):
        updates += estimator.observe_many(*(column[rows] for column in feed))
        counts = estimator.counts
        estimator.save(tmp_path / "state")
        if not has_cache:
            monkeypatch.setattr("streamising.persistence.checkpoint.read_cache", lambda _: None)
        estimator = Estimator.load(tmp_path / "state")
        assert estimator.counts == counts
    if has_cache:
        assert updates + estimator.flush() == expected_updates
        assert estimator.counts == expected.counts


def test_the_summary_and_json_name_the_evicted_site(tmp_path, capsys):
    path, rows = tmp_path / "log.csv", np.column_stack(build_chattering_feed(12))[:40_000]
    np.savetxt(path, rows, "%.6f,s%d,%d", header="time,site,state", comments="")
    arguments = ["replay", str(path), "--max-flips", str(MAX_FLIPS)]
    main([*arguments, "--json"])
    counts = json.loads(capsys.readouterr().out)["input"]
    assert counts["forgotten_by_site"] == {"s12": counts["forgotten"]}
    main(arguments)
    assert f"s12 ({counts['forgotten']:,} flips)" in " ".join(capsys.readouterr().out.split())


def test_the_live_log_names_the_evicted_site_once(caplog):
    counts = run_estimator(*build_chattering_feed(12), max_flips=MAX_FLIPS)[0].counts
    logger = InputWarningLogger({})
    with caplog.at_level(logging.WARNING, "streamising.live"):
        logger.log_evictions(asdict(counts))
        logger.log_evictions(asdict(counts))
    assert len(caplog.messages) == 2
    assert f"12 ({counts.forgotten:,} flips)" in caplog.messages[1]
