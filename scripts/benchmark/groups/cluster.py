"""Shards and fits on local worker processes. Traffic is the byte count of the loopback device.

Every process has one thread. With a core for each, a run would take at most the processor time of
the main process plus that of the busiest worker.
"""

import os
import signal
import time
from hashlib import sha256
from pathlib import Path

from benchmark.case import Case
from benchmark.inputs import SystemRecipe
from benchmark.measurement import call_blocking, measure_block, read_memory_megabytes
from streamising import Estimator, set_thread_count
from streamising.live.warmup import warm_up_kernels

SYSTEM = SystemRecipe(10_000, 4e6)


def read_loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


def get_score_megabytes(dask_worker):
    actors = dask_worker.state.actors.values()
    return max(actor._shard.count_bytes() for actor in actors if hasattr(actor, "_shard")) / 1e6


def measure_learning(feed, estimator, on_halfway=None):
    set_thread_count(1)
    start_seconds = time.process_time()
    with measure_block(*feed.size) as result:
        for chunk in feed.read_chunks():
            call_blocking(result, estimator.observe_many, *chunk)
            if on_halfway and 2 * estimator.counts.reports > feed.report_count:
                on_halfway()
                on_halfway = None
        call_blocking(result, estimator.flush)
    seconds, graph = time.process_time() - start_seconds, estimator.graph()
    result.notes = f"Graph {sha256(repr(graph).encode()).hexdigest()[:6]}"
    result.notes += f". Main process: {seconds:.1f} s of processor time"
    return feed.score(result, graph)


def measure_single_process(feed):
    warm_up_kernels()
    return measure_learning(feed, Estimator())


def measure_workers(feed, worker_count, kill=False):
    from distributed import Client, LocalCluster

    from streamising.cluster import Cluster

    def kill_worker():
        os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    warm_up_kernels()
    with (
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit=None,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
        Cluster(local_cluster.scheduler_address) as cluster,
    ):
        client.run(warm_up_kernels)
        estimator, initial_bytes = Estimator(), read_loopback_bytes()
        start_seconds = client.run(time.process_time)
        estimator.run_on(cluster)
        result = measure_learning(feed, estimator, kill_worker if kill else None)
        bytes_per_flip = (read_loopback_bytes() - initial_bytes) / worker_count / feed.report_count
        end_seconds = client.run(time.process_time).items()
        seconds = max(value - start_seconds.get(worker, 0) for worker, value in end_seconds)
        peak_megabytes = max(map(read_memory_megabytes, client.run(os.getpid).values()))
        shard_megabytes = max(client.run(get_score_megabytes).values())
    result.notes += (
        f". Each worker: {seconds:.1f} s, {bytes_per_flip:.0f} bytes per flip, "
        f"{shard_megabytes:.0f} MB of scores, peak {peak_megabytes:.0f} MB"
    )
    return result


CASES = {
    "one-process": Case(measure_single_process, SYSTEM),
    "2-workers": Case(measure_workers, SYSTEM, 2),
    "2-workers-1-killed": Case(measure_workers, SYSTEM, 2, kill=True),
    "4-workers": Case(measure_workers, SYSTEM, 4),
    "16-workers": Case(measure_workers, SYSTEM, 16),
}
