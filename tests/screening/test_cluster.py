"""Shards and per-site fits on a local Dask cluster of two worker processes, over TLS."""

import json
import os
import signal
from contextlib import ExitStack
from functools import cache

import dask
import numpy as np
import pytest
import trustme
from brokers import run_watcher, wait_until
from distributed import Client, LocalCluster, Security
from feeds import (
    build_toggle_feed,
    get_edge_pairs,
    get_true_pairs,
    merge_feeds,
    run_estimator,
    simulate_rewired_feed,
    simulate_sparse_feed,
)
from internals import get_internals

from streamising import ClusterError, Estimator
from streamising.cli import main
from streamising.cluster import Cluster
from streamising.live import Producer, Watcher, read_store
from streamising.live.mqtt.embedded_broker import find_free_port, run_embedded_broker
from streamising.logs import write_log

SITE_COUNT = 270  # two blocks of 256 sites, so there are tiles on and off the diagonal
MODEL, REPORTS = simulate_sparse_feed(700, sites=SITE_COUNT, coupling=0.6)


@cache
def compute_expected_updates():
    return repr(run_estimator(*REPORTS)[1])


def start_local_cluster(worker_count, **options):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
        **options,
    )


def create_tls_config(directory):
    """Return Dask's settings for a new authority, with one certificate for all roles."""
    authority, settings = trustme.CA(), {"ca-file": str(directory / "ca.pem")}
    authority.cert_pem.write_to_path(settings["ca-file"])
    certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    certificate.write_to_path(directory / "node.pem")
    for role in ("scheduler", "worker", "client"):
        settings[f"{role}.cert"] = str(directory / "node.pem")
    return {f"distributed.comm.tls.{name}": value for name, value in settings.items()}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        dask.config.set(create_tls_config(tmp_path_factory.mktemp("tls"))),
        start_local_cluster(2, protocol="tls://", security=Security()) as local,
        Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def cluster(client):
    client.wait_for_workers(2)
    with Cluster(client.scheduler.address) as connected:
        yield connected


def observe_in_batches(estimator, reports, callbacks=()):
    """Observe ``reports`` in equal batches, and run one callback between consecutive batches."""
    updates, batches = [], (np.array_split(column, len(callbacks) + 1) for column in reports)
    for callback, *batch in zip([*callbacks, None], *batches, strict=True):
        updates += estimator.observe_many(*batch)
        if callback:
            callback()
    return updates + estimator.flush()


def count_scores(dask_worker):
    actors = dask_worker.state.actors.values()
    return sum(actor._shard.scores.size for actor in actors if hasattr(actor, "_shard"))


def count_histories(dask_worker):
    return sum(len(getattr(actor, "_histories", ())) for actor in dask_worker.state.actors.values())


def test_updates_are_identical_when_workers_are_killed(client, cluster, monkeypatch, caplog):
    monkeypatch.setattr("streamising.cluster._MIN_COMPACTION_BYTES", 1 << 20)
    monkeypatch.setattr("streamising.eventlog.tuning.MIN_REMOTE_EVENTS", 0)
    reports, estimator = simulate_rewired_feed(SITE_COUNT, duration=1000), Estimator()
    estimator.run_on(cluster)

    def check_partitions():
        assert get_internals(estimator).screen.pool.shards[0].scores.size == 0
        assert sorted(client.run(count_scores).values()) == [2 * 256**2, 2 * 256**2]
        assert list(client.run(count_histories).values()) == [1, 1]
        assert all(worker.startswith("tls://") for worker in cluster.wait_for_workers())
        assert "Fits failed" not in caplog.text

    def kill_workers(count):
        for pid in list(client.run(os.getpid).values())[:count]:
            os.kill(pid, signal.SIGKILL)

    callbacks = [check_partitions, lambda: kill_workers(1), lambda: kill_workers(2)]
    updates, expected = observe_in_batches(estimator, reports, callbacks), run_estimator(*reports)
    assert {"confirmed", "changed"} <= {update.kind for update in updates}
    assert repr(updates) == repr(expected[1])
    assert repr(estimator.graph()) == repr(expected[0].graph())
    assert caplog.text.count("is being rebuilt") >= 3


def test_moving_to_a_cluster_saving_there_and_moving_back(cluster, tmp_path):
    estimator = Estimator()
    callbacks = [
        lambda: estimator.run_on(cluster),
        lambda: estimator.save(tmp_path / "saved"),
        lambda: estimator.run_on(None),
    ]
    assert repr(observe_in_batches(estimator, REPORTS, callbacks)) == compute_expected_updates()
    loaded = Estimator.load(tmp_path / "saved")
    observe_in_batches(loaded, [column[loaded.counts.reports :] for column in REPORTS])
    assert repr(loaded.graph()) == repr(estimator.graph())


def test_a_trigger_between_two_shards_is_identical_on_a_cluster(client, cluster):
    """The command reports before all other sites, and its feedback after them."""
    rng, early_reports = np.random.default_rng(0), [column[REPORTS[0] < 120] for column in REPORTS]
    command_times = np.cumsum(0.1 + rng.exponential(0.2, 380))
    feedback_times = command_times + 0.05 * rng.uniform(0.95, 1.05, 380)
    command = build_toggle_feed(SITE_COUNT, command_times)
    reports = merge_feeds(command, early_reports, build_toggle_feed(SITE_COUNT + 1, feedback_times))
    estimator = Estimator()
    estimator.run_on(cluster)
    updates, expected = observe_in_batches(estimator, reports), run_estimator(*reports)
    assert all(client.run(count_scores).values())
    assert (repr(updates), repr(estimator.graph())) == (
        repr(expected[1]),
        repr(expected[0].graph()),
    )
    (arrow,) = (item for item in estimator.graph().arrows if item.confirmed and item.triggers)
    assert (arrow.source, arrow.target) == (SITE_COUNT, SITE_COUNT + 1)
    assert arrow.delay == pytest.approx(0.05, rel=0.02)


def test_replay_on_a_cluster_prints_identical_output(cluster, tmp_path, capsys):
    write_log(tmp_path / "log.csv", [REPORTS], MODEL.sites)
    results = []
    for options in ([], ["--cluster", cluster.address]):
        assert main(["replay", str(tmp_path / "log.csv"), "--json", *options]) == 0
        results.append(capsys.readouterr().out)
    assert results[0] == results[1] and len(json.loads(results[0])["edges"]) > 0.95 * SITE_COUNT


async def test_watching_on_a_cluster_writes_a_complete_store(client, cluster, tmp_path):
    async with run_embedded_broker() as broker:
        watcher = Watcher(broker, ["flips"], store=tmp_path, cluster=cluster)
        async with run_watcher(watcher), Producer(broker, "flips") as producer:
            await producer.send_many(MODEL.sites, *REPORTS)
            await wait_until(lambda: watcher.input["messages"].get("used") == producer.batches_sent)
            await wait_until(lambda: all(client.run(count_scores).values()))
    stored = read_store(tmp_path).estimator
    assert sum(shard.scores.any() for shard in get_internals(stored).screen.pool.shards) > 0
    assert get_edge_pairs(stored.graph().edges) == get_edge_pairs(watcher.graph.edges)
    confirmed = get_edge_pairs(edge for edge in watcher.graph.edges if edge.confirmed)
    assert len(confirmed) > 0.76 * SITE_COUNT and confirmed <= get_true_pairs(MODEL)


def test_a_shard_moves_to_the_remaining_worker_and_no_workers_is_an_error(monkeypatch):
    monkeypatch.setattr("streamising.cluster._RESTART_TIMEOUT_SECONDS", 0.2)
    with start_local_cluster(2) as local, ExitStack() as stack:
        # The first connection makes the workers import the package, which can exceed the timeout.
        with Cluster(local.scheduler_address):
            cluster = stack.enter_context(Cluster(local.scheduler_address, timeout=2))

        def scale_cluster(worker_count):
            local.scale(worker_count)
            local.sync(local._correct_state)

        estimator = Estimator()
        estimator.run_on(cluster)
        updates = observe_in_batches(estimator, REPORTS, [lambda: scale_cluster(1)])
        assert repr(updates) == compute_expected_updates()
        scale_cluster(0)
        for _ in range(2):
            with pytest.raises(ClusterError, match="no workers"):
                estimator.snapshot()


def test_an_address_with_no_scheduler_is_rejected():
    with pytest.raises(ClusterError, match="no Dask scheduler at"):
        Cluster(f"tcp://127.0.0.1:{find_free_port()}", timeout=0.3)


def test_a_certificate_from_another_authority_is_rejected(client, tmp_path):
    with dask.config.set(create_tls_config(tmp_path)), pytest.raises(ClusterError, match="TLS"):
        Cluster(client.scheduler.address, timeout=2)


def test_fits_that_fail_on_a_worker_are_run_locally(client, cluster, caplog):
    def get_process(history, batch):
        return batch, len(history.times), os.getpid()

    # A local function cannot be pickled, so no worker receives it.
    history = get_internals(
        run_estimator(*(column[:999] for column in REPORTS))[0]
    ).log.get_history()
    results = cluster.run_jobs(get_process, history, "abc")
    assert results == [(batch, 999, os.getpid()) for batch in "abc"]
    assert "Fits failed" in caplog.text


def test_workers_with_another_version_are_rejected(client, monkeypatch):
    monkeypatch.setattr("streamising.cluster.compute_fingerprint", lambda _: str(os.getpid()))
    with pytest.raises(ClusterError, match="this version"):
        Cluster(client.scheduler.address)


def test_a_suspended_worker_is_rejected_on_connection(client):
    client.wait_for_workers(2)
    pid = min(client.run(os.getpid).values())
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(ClusterError, match="has not responded"):
            Cluster(client.scheduler.address, timeout=2)
    finally:
        os.kill(pid, signal.SIGCONT)
