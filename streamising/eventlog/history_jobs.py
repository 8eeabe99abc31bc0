"""Independent jobs that read one history, in this process or on a cluster's workers."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from streamising.eventlog.log import EventHistory

Batch = TypeVar("Batch")
Result = TypeVar("Result")
HistoryJob = Callable[[EventHistory, Batch], Result]


class JobRunner(Protocol):
    def count_workers(self) -> int:
        """Return the number of processes among which the batches should be divided."""

    def run_jobs(
        self, job: HistoryJob[Batch, Result], history: EventHistory, batches: Sequence[Batch]
    ) -> list[Result]:
        """Return the result of ``job``, a pure function that can be pickled, for each batch."""


class LocalJobRunner:
    """Runs one batch at a time, which bounds the memory. A job uses this process's threads."""

    def count_workers(self) -> int:
        return 1

    def run_jobs(
        self, job: HistoryJob[Batch, Result], history: EventHistory, batches: Sequence[Batch]
    ) -> list[Result]:
        return [job(history, batch) for batch in batches]
