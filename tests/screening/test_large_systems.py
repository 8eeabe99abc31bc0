"""Shards, blockwise screening and candidate pairs."""

import json
import os
import sys

import numpy as np
import pytest
from feeds import (
    get_edge_pairs,
    get_ever_confirmed_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    simulate_rewired_feed,
    simulate_sparse_feed,
)
from internals import get_internals

from streamising import Estimator, InputError, LimitError
from streamising.cli import main
from streamising.logs import read_candidates, write_log
from streamising.model import from_edges, simulate
from streamising.screening import tiles
from streamising.screening.tiles import Tiles

MODEL, REPORTS = simulate_sparse_feed(1500, sites=70)
EDGES = [tuple(pair) for pair in MODEL.pairs.tolist()]
DECOY_PAIRS = [(site, (site * 7 + 3) % 70) for site in range(70)]


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "SIDE", 16)
    monkeypatch.setattr("streamising.screening.tuning.MIN_SITES_FOR_THREADS", 0)


def get_shards(estimator):
    return get_internals(estimator).screen.pool.shards


@pytest.mark.parametrize("shard_count", [1, 2, 5, 16])
def test_each_tile_has_one_shard_and_keeps_it_as_sites_are_added(shard_count):
    small, large = (Tiles.for_all_pairs(sites).partition(shard_count) for sites in (3000, 9000))
    blocks = [tuple(tile) for partition in large for tile in partition.blocks.tolist()]
    assert sorted(blocks) == [(a, b) for a in range(36) for b in range(a, 36)]
    for before, after in zip(small, large, strict=True):
        assert set(before.compute_keys()) <= set(after.compute_keys())
    assert np.ptp([len(partition.compute_keys()) for partition in large]) <= 2


@pytest.mark.parametrize("settings", [{}, {"window": 1200}])
def test_tiles_and_threads_change_no_update(monkeypatch, settings):
    reports = simulate_rewired_feed(70)
    expected = run_estimator(*reports, **settings)[1]
    assert {"confirmed", "changed", "retracted"} <= {update.kind for update in expected}
    monkeypatch.setattr(tiles, "SIDE", 16)
    monkeypatch.setattr("streamising.screening.tuning.MIN_SITES_FOR_THREADS", 0)
    for count in (1, 3):
        monkeypatch.setattr(
            "streamising.screening.shard_pool.get_thread_count", lambda count=count: count
        )
        estimator, updates = run_estimator(*reports, **settings)
        assert len(get_shards(estimator)) == count
        assert repr(updates) == repr(expected)


def test_a_saved_estimator_resumes_with_another_thread_count(small_tiles, monkeypatch, tmp_path):
    estimator, split = Estimator(), len(REPORTS.times) // 8
    updates = estimator.observe_many(*(column[:split] for column in REPORTS))
    estimator.save(tmp_path / "saved")
    monkeypatch.setattr("streamising.screening.shard_pool.get_thread_count", lambda: 5)
    estimator = Estimator.load(tmp_path / "saved")
    updates += estimator.observe_many(*(column[split:] for column in REPORTS)) + estimator.flush()
    assert repr(updates) == repr(run_estimator(*REPORTS)[1])


def test_blockwise_screening_recovers_the_graph_and_retains_no_scores():
    model, reports = simulate_sparse_feed(1200, sites=600)
    estimator, updates = run_estimator(*reports, pair_memory=1_000_000)
    assert sum(shard.scores.size for shard in get_shards(estimator)) == 0
    assert (
        get_ever_confirmed_pairs(updates)
        == get_edge_pairs(estimator.graph().edges)
        == get_true_pairs(model)
    )


@pytest.mark.parametrize("method", ["likelihood", "cycles"])
def test_only_candidates_are_confirmed(method):
    model, reports = simulate_sparse_feed(12_000, sites=8, coupling=0.6)
    omitted, *listed = model.pairs.tolist()
    updates = run_estimator(*reports, candidates=listed, method=method)[1]
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(model) - {frozenset(omitted)}


def test_candidates_give_the_couplings_of_a_full_search():
    estimator, updates = run_estimator(*REPORTS, candidates=EDGES + DECOY_PAIRS)
    assert get_ever_confirmed_pairs(updates) == get_true_pairs(MODEL)
    assert sum(shard.scores.size for shard in get_shards(estimator)) <= 2 * len(EDGES + DECOY_PAIRS)
    listed, full = (
        {(edge.a, edge.b): edge.coupling for edge in result.graph().edges if edge.confirmed}
        for result in (estimator, run_estimator(*REPORTS)[0])
    )
    assert listed == pytest.approx(full, abs=0.05)


def test_with_candidates_a_change_is_reported_and_the_new_edge_confirmed():
    reports = simulate_rewired_feed(70)
    final = get_edge_pairs(
        edge for edge in run_estimator(*reports)[0].graph().edges if edge.confirmed
    )
    estimator, updates = run_estimator(*reports, candidates=[*EDGES, *DECOY_PAIRS, *final])
    assert any(update.kind == "changed" for update in updates)
    assert get_edge_pairs(edge for edge in estimator.graph().edges if edge.confirmed) == final


def test_candidates_can_be_saved_widened_and_dropped(tmp_path):
    run_estimator(*REPORTS, candidates=EDGES[:-2])[0].save(tmp_path / "saved")
    estimator = Estimator.load(tmp_path / "saved")
    for candidates, count in ((EDGES[:-1], len(EDGES) - 1), (None, len(EDGES))):
        estimator.configure(candidates=candidates)
        estimator.flush()
        assert get_edge_pairs(estimator.graph().edges) == set(map(frozenset, EDGES[:count]))


def test_a_narrower_list_keeps_confirmed_edges():
    estimator = run_estimator(*REPORTS)[0]
    estimator.configure(candidates=EDGES[:2])
    estimator.flush()
    assert get_edge_pairs(estimator.graph().edges) == get_true_pairs(MODEL)


@pytest.mark.parametrize("lead_time", [0.0, 0.001])
def test_a_primary_site_inherits_the_pairs_of_its_duplicate(lead_time):
    times, sites, states = plant = simulate(from_edges([(0, 1, 0.8), (1, 2, -0.5)]), 5000)
    command = times[sites == 1] - lead_time, np.full((sites == 1).sum(), 3), states[sites == 1]
    estimator, updates = run_estimator(
        *merge_feeds(command, plant), candidates=[(0, 1), (1, 2), (0, 2), (1, 3)]
    )
    assert frozenset((0, 2)) not in get_ever_confirmed_pairs(updates)
    graph = estimator.graph()
    if lead_time:  # a site that follows after a delay is no duplicate
        assert (3, 1) in {(arrow.source, arrow.target) for arrow in graph.arrows if arrow.confirmed}
    else:
        assert get_edge_pairs(graph.edges) == set(map(frozenset, [(0, 3), (2, 3), (1, 3)]))


def test_a_misspelt_candidate_is_reported():
    listed = [tuple("sixty-nine" if site == 69 else site for site in pair) for pair in EDGES]
    checks = run_estimator(*REPORTS, candidates=listed)[0].graph().checks
    [check] = [check for check in checks if check.kind == "unlisted"]
    assert check.sites == (69,) and "sixty-nine" in check.finding


def test_a_name_that_is_misspelt_in_one_pair_is_reported():
    checks = run_estimator(*REPORTS, candidates=[*EDGES, (0, "sixty-nine")])[0].graph().checks
    [check] = [check for check in checks if check.kind == "unlisted"]
    assert check.sites == ()
    assert check.finding == "The candidates name sixty-nine, which never reported."


def test_listed_sites_are_allowed_beyond_the_limit():
    estimator = Estimator(candidates=[("a", "b"), ("b", "c")], max_sites=2)
    estimator.observe_many(range(5), list("abcde"), [0] * 5)
    with pytest.raises(LimitError):
        estimator.observe(6.0, "f", 0)


@pytest.mark.parametrize("candidates", ["pairs.csv", [], ["ab"], [(1, 2, 3)], [(1.5, 2)], 7])
def test_candidates_that_are_not_a_list_of_pairs_are_rejected(candidates):
    with pytest.raises(InputError, match="candidate"):
        Estimator(candidates=candidates)


@pytest.mark.parametrize(
    "text",
    [
        "a,b\npump,valve 1\n007,pump\n",
        "\ufeffSource;Target;Note\r\npump ; valve 1;x\r\n;;\r\n007;pump\r\n",
        'Topology\n\nto\tfrom\n"valve 1"\tpump\npump\t007',
    ],
)
def test_candidate_files_in_common_csv_dialects_are_read(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert read_candidates(tmp_path / "pairs.csv") == [("pump", "valve 1"), ("007", "pump")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n,\n", "pairs.csv has a header but no rows"),
        ("pump,fan\n", "header a,b"),
        ("a,b\nx,y\nz,\n", "line 3: 'z' has no"),
    ],
)
def test_an_invalid_candidate_file_is_rejected(tmp_path, text, message):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_candidates(tmp_path / "pairs.csv")


@pytest.mark.skipif(sys.platform == "win32", reason="pipes have no path there")
def test_candidates_from_a_pipe():
    read_fd, write_fd = os.pipe()
    with os.fdopen(write_fd, "w") as pipe:
        pipe.write("a,b\npump,fan\n")
    with os.fdopen(read_fd):
        assert read_candidates(f"/dev/fd/{read_fd}") == [("pump", "fan")]


def test_replay_accepts_a_candidate_file(tmp_path, capsys):
    write_log(tmp_path / "log.csv", [REPORTS], MODEL.sites)
    rows = "".join(f"{a},{b}\n" for a, b in EDGES[1:])
    (tmp_path / "pairs.csv").write_text("a,b\n" + rows)
    files = [str(tmp_path / "log.csv"), "--candidates", str(tmp_path / "pairs.csv")]
    assert main(["replay", *files, "--pair-memory", "1.5GB", "--json"]) == 0
    edges = json.loads(capsys.readouterr().out)["edges"]
    edge_pairs = {frozenset((int(edge["a"]), int(edge["b"]))) for edge in edges}
    assert edge_pairs == set(map(frozenset, EDGES[1:]))
