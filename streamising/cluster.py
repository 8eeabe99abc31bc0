"""Runs a screen's shards, and batches of per-site fits, in actors on a Dask cluster.

Every call that mutates a shard is journalled in this process. A lost shard is rebuilt on any
worker from its latest snapshot and the calls after it. A lost batch is run in this process.
"""

import logging
import math
import pickle
import tempfile
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from streamising.errors import ClusterError
from streamising.eventlog.history_jobs import Batch, HistoryJob, Result
from streamising.eventlog.log import EventHistory
from streamising.inference.pair_tests import run_pair_tests
from streamising.latent.memory_test import measure_memory
from streamising.numerics.jit import compute_fingerprint
from streamising.screening.shard import READ_ONLY_METHODS, Shard
from streamising.screening.shard_pool import PendingResults

try:
    import distributed
except ImportError:
    raise ClusterError("A cluster needs Dask. Install it: pip install '.[cluster]'") from None

# The journal is compacted when it has grown by this, or by half the shards' size if that is more.
_MIN_COMPACTION_BYTES = 1 << 26
_POLL_SECONDS, _CLOSE_TIMEOUT_SECONDS = 0.5, 2.0
# Dask restarts a dead worker. After this timeout, its shard goes to a worker that already has one.
_RESTART_TIMEOUT_SECONDS = 5.0
_MAX_RETRIES = 3
_logger = logging.getLogger(__name__)


class Cluster:
    """A connection to a Dask scheduler, for ``Estimator.run_on``.

    ``timeout`` is the seconds to wait for the scheduler, and for a worker when there is none.
    """

    def __init__(self, address: str, *, timeout: float = 30.0) -> None:
        self.address, self.timeout = address, timeout
        self._job_actors: dict[str, Any] = {}
        self._history: Callable[[], EventHistory | None] = lambda: None
        self._history_id, self._workers_with_history = 0, set[str]()
        try:
            self._client = distributed.Client(
                address, timeout=timeout, set_as_default=False, direct_to_workers=True
            )
        except (OSError, TypeError, ValueError) as error:
            raise ClusterError(
                f"There is no Dask scheduler at {address} ({error}). Use the address that "
                "`dask scheduler` prints, such as tcp://10.0.0.5:8786. With TLS, check the "
                "certificates in Dask's configuration."
            ) from None
        try:
            self._check_worker_versions()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(TimeoutError):
            self._client.close(_CLOSE_TIMEOUT_SECONDS)

    def create_pool(self) -> "_ActorPool":
        return _ActorPool(self)

    def count_workers(self) -> int:
        return len(self.wait_for_workers())

    def run_jobs(
        self, job: HistoryJob[Batch, Result], history: EventHistory, batches: Sequence[Batch]
    ) -> list[Result]:
        """Deal ``batches`` to the workers. Each keeps ``history`` until it is sent another."""
        if self._history() is not history:
            self._history, self._history_id = weakref.ref(history), self._history_id + 1
            self._workers_with_history.clear()
        workers, results = self.wait_for_workers(), dict[int, Result]()
        encode_history = cache(lambda: pickle.dumps(history, pickle.HIGHEST_PROTOCOL))
        # One call per worker at a time, because Dask does not order an actor's concurrent calls.
        for start in range(0, len(batches), len(workers)):
            futures = {}
            for index, worker in zip(range(start, len(batches)), workers, strict=False):
                with self._drop_actor_on_failure(worker):
                    futures[index, worker] = self._send_job(
                        worker, job, batches[index], encode_history
                    )
            for (index, worker), future in futures.items():
                with self._drop_actor_on_failure(worker):
                    results[index] = self.wait_for_result(future, worker)
        return [results[k] if k in results else job(history, x) for k, x in enumerate(batches)]

    def _send_job(
        self, worker: str, job: object, batch: object, encode_history: Callable[[], bytes]
    ) -> Any:
        if worker not in self._job_actors:
            self._job_actors[worker] = self.create_actor(worker, _JobActor)
        history = None if worker in self._workers_with_history else encode_history()
        self._workers_with_history.add(worker)
        message = pickle.dumps((job, batch), pickle.HIGHEST_PROTOCOL)
        return self._job_actors[worker].run(message, self._history_id, history)

    @contextmanager
    def _drop_actor_on_failure(self, worker: str) -> Iterator[None]:
        try:
            yield
        except ClusterError:
            raise
        except Exception as error:  # a dying worker can raise any exception
            _logger.warning("Fits failed on %s (%r), and are run in this process.", worker, error)
            self._job_actors.pop(worker, None)
            self._workers_with_history.discard(worker)

    def _check_worker_versions(self) -> None:
        self.wait_for_workers()
        try:
            replies = self._client.run(_compute_version, callback_timeout=self.timeout)
        except TimeoutError:
            raise ClusterError(
                f"A worker at {self.address} has not responded in {self.timeout:g} s. Restart it."
            ) from None
        except Exception:  # Dask re-raises any exception from a failed import
            replies = {}
        if set(replies.values()) != {_compute_version()}:
            raise ClusterError(
                f"Not every worker at {self.address} has this version of streamising. Install "
                "it on all of them, and restart them."
            )

    def wait_for_workers(self, busy_workers: Collection[str] = ()) -> list[str]:
        """Return the workers' addresses, after waiting briefly for one not in ``busy_workers``."""
        start_time = time.monotonic()
        while True:
            workers, elapsed = self._list_workers(), time.monotonic() - start_time
            if set(workers) - set(busy_workers) or (workers and elapsed > _RESTART_TIMEOUT_SECONDS):
                return workers
            if elapsed > self.timeout:
                raise ClusterError(
                    f"The scheduler at {self.address} has had no workers for {self.timeout:g} s. "
                    f"Start some with `dask worker {self.address}`, and run this again."
                )
            time.sleep(_POLL_SECONDS / 5)

    def _list_workers(self) -> list[str]:
        if self._client.status == "running":
            with suppress(OSError):  # includes TimeoutError
                return sorted(self._client.nthreads(callback_timeout=self.timeout))
        raise ClusterError(
            f"The scheduler at {self.address} no longer responds. Run this again when it does; a "
            "store resumes from its saved state."
        )

    def create_actor(self, worker: str, actor_type: type) -> Any:
        with self._client.as_current():
            future = self._client.submit(actor_type, actor=True, pure=False, workers=[worker])
            return self.wait_for_result(future, worker)

    def wait_for_result(self, future: Any, worker: str) -> Any:
        """Poll ``future``, because Dask would block indefinitely if ``worker`` has left."""
        warning_time = time.monotonic() + 2 * self.timeout
        while True:
            if time.monotonic() > warning_time:
                _logger.warning("Still waiting for the worker %s. If it hangs, kill it.", worker)
                warning_time = math.inf
            with suppress(TimeoutError):
                return future.result(_POLL_SECONDS)
            if future.done():
                return future.result()
            if worker not in self._list_workers():
                raise ConnectionError("the worker has left the cluster")


def _compute_version() -> str:
    """Return a hash of the code that workers run."""
    items = Shard, run_pair_tests, measure_memory
    return "".join(compute_fingerprint(item.__module__) for item in items)


class _JobActor:
    def __init__(self) -> None:
        self._histories: dict[int, EventHistory] = {}

    def run(self, message: bytes, history_id: int, history: bytes | None) -> Any:
        """An actor that Dask has replaced lacks ``history_id``, and raises KeyError."""
        if history is not None:
            self._histories = {history_id: pickle.loads(history)}
        job, batch = pickle.loads(message)
        return job(self._histories[history_id], batch)


class _ShardActor:
    """Dask may replace a lost actor with an empty one, which the mutation count detects."""

    def __init__(self) -> None:
        self._shard, self._mutation_count = Shard(), 0

    def call(self, expected_mutation_count: int, message: bytes) -> Any:
        if expected_mutation_count != self._mutation_count:
            raise ConnectionError("the shard has missed a call")
        method, arguments = pickle.loads(message)
        self._mutation_count += method not in READ_ONLY_METHODS
        return getattr(self._shard, method)(*arguments)


def _encode_call(method: str, *arguments: Any) -> bytes:
    return pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)


class _CallJournal:
    """Encoded calls, each for one shard or for all (None), in an anonymous temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="streamising-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int | None, int, int]] = []
        self.size = 0

    def append(self, shard: int | None, message: bytes) -> None:
        try:
            self._file.seek(self.size)
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            raise ClusterError(
                f"The shards' journal in {tempfile.gettempdir()} could not be written "
                f"({error.strerror}). Free some space there, or set TMPDIR to another directory."
            ) from None
        self._entries.append((shard, self.size, len(message)))
        self.size += len(message)

    def read_calls(self, shard: int) -> Iterator[bytes]:
        for recipient, offset, length in self._entries:
            if recipient in (None, shard):
                self._file.seek(offset)
                yield self._file.read(length)


@dataclass
class _ActorHandle:
    worker: str
    actor: Any = None
    is_new: bool = True
    mutation_count: int = 0

    def send(self, message: bytes) -> Any:
        return self.actor.call(self.mutation_count, message)


class _ActorPool:
    """A ``RemoteShardPool`` with one shard for each worker that is present at its creation."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._journal = cluster, _CallJournal()
        self._handles = [_ActorHandle(worker) for worker in cluster.wait_for_workers()]
        self._compaction_threshold, self._snapshot_bytes = _MIN_COMPACTION_BYTES, 0
        self._failure: ClusterError | None = None

    def __len__(self) -> int:
        return len(self._handles)

    def submit_call(self, method: str, *arguments: Any, shard: int | None = None) -> PendingResults:
        if self._failure:
            raise self._failure
        message = _encode_call(method, *arguments)
        shards = range(len(self)) if shard is None else [shard]
        futures = {k: self._try_send(k, message) for k in shards}

        def wait_for_results() -> list[Any]:
            try:
                results = [self._wait_with_retries(k, message, futures[k]) for k in shards]
                if method not in READ_ONLY_METHODS:
                    self._record_mutation(shard, message)
            except ClusterError as error:
                self._failure = error
                raise
            return results

        return wait_for_results

    def _record_mutation(self, shard: int | None, message: bytes) -> None:
        self._journal.append(shard, message)
        for handle in self._handles if shard is None else [self._handles[shard]]:
            handle.mutation_count += 1
        if self._journal.size > self._compaction_threshold:
            max_growth = max(_MIN_COMPACTION_BYTES, sum(self.submit_call("count_bytes")()) // 2)
            if self._journal.size - self._snapshot_bytes > max_growth:
                self._compact_journal()
            self._compaction_threshold = self._snapshot_bytes + max_growth

    def _compact_journal(self) -> None:
        journal = _CallJournal()
        for k in range(len(self)):
            journal.append(k, _encode_call("restore_state", *self.submit_call("copy", shard=k)()))
        self._journal, self._snapshot_bytes = journal, journal.size

    def _try_send(self, shard: int, message: bytes) -> Any:
        """Return a future, or None if the shard's actor must be created first."""
        handle = self._handles[shard]
        with suppress(RuntimeError):  # Dask raises this for an actor that it knows to be lost
            return None if handle.actor is None else handle.send(message)
        return None

    def _wait_with_retries(self, shard: int, message: bytes, future: Any) -> Any:
        handle = self._handles[shard]
        for attempt in range(_MAX_RETRIES + 1):
            try:
                if future is None:
                    self._rebuild_shard(shard)
                    future = handle.send(message)
                return self._cluster.wait_for_result(future, handle.worker)
            except ClusterError:
                raise
            except Exception as error:  # a dying worker can raise any exception
                if attempt == _MAX_RETRIES:
                    raise ClusterError(
                        f"A shard failed {attempt + 1} times in a row, last on {handle.worker} "
                        f"({error!r}). Check the workers' logs and their memory limits."
                    ) from error
                future = None

    def _rebuild_shard(self, shard: int) -> None:
        handle = self._handles[shard]
        if not handle.is_new:
            loads = Counter(other.worker for other in self._handles if other is not handle)
            new = min(self._cluster.wait_for_workers(loads), key=loads.__getitem__)
            old, handle.worker = handle.worker, new
            _logger.warning("The shard on %s is lost, and is being rebuilt on %s.", old, new)
        handle.actor, handle.mutation_count, handle.is_new = None, 0, False
        handle.actor = self._cluster.create_actor(handle.worker, _ShardActor)
        for message in self._journal.read_calls(shard):
            self._cluster.wait_for_result(handle.send(message), handle.worker)
            handle.mutation_count += 1
