"""Histories of an event log, shared by all readers until the log changes."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from streamising.common.arrays import Ints
from streamising.eventlog import tuning
from streamising.eventlog.history_jobs import JobRunner, LocalJobRunner, Result
from streamising.eventlog.log import EventHistory, EventLog
from streamising.eventlog.segments import Segments, index_history, read_segments
from streamising.numerics.ragged import split_by_cost
from streamising.numerics.threads import run_parallel

Request = TypeVar("Request")
SegmentJob = Callable[[list[int], Segments, EventHistory], None]


def compute_history_fraction(min_flip_count: int, flip_count: int) -> float:
    """Return the smallest fraction of ``flip_count`` flips that still holds ``min_flip_count``.

    It is a power of two, so that many readers can share one history.
    """
    return 0.5 ** max(0, (flip_count // min_flip_count).bit_length() - 1)


def group_by_fraction(requests: Iterable[tuple[Request, float]]) -> dict[float, list[Request]]:
    groups: dict[float, list[Request]] = {}
    for request, fraction in requests:
        groups.setdefault(fraction, []).append(request)
    return groups


class HistoryCache:
    def __init__(self, log: EventLog, runner: JobRunner | None = None) -> None:
        self.log, self.runner = log, runner or LocalJobRunner()
        self._histories: dict[float, EventHistory] = {}

    def clear(self) -> None:
        """Call after the log commits or expires events, or an evidence start moves."""
        self._histories.clear()

    def get_history(self, fraction: float = 1.0) -> EventHistory:
        """Return the newest ``fraction`` of the committed events."""
        if fraction not in self._histories:
            self._histories[fraction] = self.log.get_history(fraction)
        return self._histories[fraction]

    def choose_fraction(self, site: int, min_flip_count: int) -> float:
        """Return the fraction that holds one to two times ``min_flip_count`` flips of ``site``."""
        flip_count = int(self.log.flips_added[site] - self.log.flips_expired[site])
        return compute_history_fraction(min_flip_count, flip_count)

    def run_batches(
        self,
        job: Callable[[EventHistory, list[Request]], Result],
        fraction: float,
        requests: list[Request],
        costs: Ints,
    ) -> list[Result]:
        """Run ``job`` on batches of ``requests``, which read ``costs`` events each.

        The batches depend on the number of workers, so they must not affect a request's result.
        """
        history, runner, total = self.get_history(fraction), self.runner, int(costs.sum())
        if total < max(len(history.times) * tuning.MIN_REMOTE_READS, tuning.MIN_REMOTE_EVENTS):
            runner = LocalJobRunner()
        worker_count = runner.count_workers()
        batch_count = worker_count * (total // (worker_count * tuning.MAX_BATCH_EVENTS) + 1)
        ranges = split_by_cost(costs, total // batch_count + 1)
        return runner.run_jobs(job, history, [requests[start:end] for start, end in ranges])

    def process_segments(
        self,
        requests: Iterable[tuple[list[int], float]],
        job: SegmentJob,
    ) -> None:
        """Call ``job``, on any thread, with the segments of each request's sites and fraction."""
        tasks: list[tuple[list[int], EventHistory]] = []
        for fraction, site_lists in group_by_fraction(requests).items():
            history = self.get_history(fraction)
            index_history(history)  # once, before the threads need it
            tasks += [(sites, history) for sites in site_lists]
        run_parallel(lambda task: job(task[0], read_segments(task[1], task[0]), task[1]), tasks)
