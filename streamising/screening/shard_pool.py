"""The shards of one screen, on this process's threads or on a cluster's workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from streamising.eventlog.history_jobs import JobRunner
from streamising.numerics.threads import get_thread_count, run_parallel
from streamising.screening import tuning
from streamising.screening.shard import Shard
from streamising.screening.tiles import Tiles

PendingResults = Callable[[], list[Any]]
"""Blocks until a remote call has finished, and returns each shard's result."""


class RemoteShardPool(Protocol):
    """Shards in other processes, which are released when this object is garbage-collected."""

    def __len__(self) -> int: ...

    def submit_call(self, method: str, *arguments: Any, shard: int | None = None) -> PendingResults:
        """Start a call of ``method`` on every shard, or only on the one with index ``shard``."""


class ShardPoolFactory(JobRunner, Protocol):
    """A cluster, whose workers hold shards and also run the per-site fits."""

    def create_pool(self) -> RemoteShardPool:
        """Create an empty shard on each worker."""


@dataclass
class ShardPool:
    """The first shard is the primary. It is always local, because it updates the sites' sums."""

    shards: list[Shard] = field(default_factory=lambda: [Shard()])

    def __post_init__(self) -> None:
        self.remote_factory: ShardPoolFactory | None = None
        self._remote: RemoteShardPool | None = None
        self._active_factory: ShardPoolFactory | None = None

    def __len__(self) -> int:
        return len(self.shards) + len(self._remote or ())

    def broadcast_call(
        self, method: str, *arguments: Any, primary_job: Callable[[], Any] | None = None
    ) -> list[Any]:
        """Call ``method`` on all shards in parallel. ``primary_job`` replaces the first call."""
        wait_for_remote = self._remote.submit_call(method, *arguments) if self._remote else list
        jobs: list[Callable[[], Any]]
        jobs = [partial(getattr(shard, method), *arguments) for shard in self.shards]
        jobs[0], results = primary_job or jobs[0], [None] * len(jobs)
        run_parallel(lambda k: results.__setitem__(k, jobs[k]()), range(len(jobs)))
        return results + wait_for_remote()

    def assign_tiles(self, tiles: Tiles, site_count: int, *, with_baseline: bool) -> None:
        """Partition ``tiles`` among the shards. Existing scores move with their tiles."""
        # Candidate pairs are not partitioned: with so few pairs, tracking residuals dominates.
        is_divisible = tiles.side > 1 and len(tiles.blocks) > 1
        factory = self.remote_factory if is_divisible else None
        use_threads = is_divisible and not factory and site_count >= tuning.MIN_SITES_FOR_THREADS
        local_count = get_thread_count() if use_threads else 1
        previous: ShardPool | None = None
        if factory is not self._active_factory or len(self.shards) != local_count:
            previous = ShardPool(self.shards)
            previous._remote = self._remote
            self.shards = [Shard() for _ in range(local_count)]
            self._remote, self._active_factory = factory.create_pool() if factory else None, factory
        partitions = tiles.partition(len(self._remote or ()) or local_count)
        if factory:
            partitions.insert(0, Tiles(tiles.side, tiles.blocks[:0]))
        # Assign sequentially, because each shard briefly holds both its old and its new scores.
        for shard, partition in zip(self.shards, partitions, strict=False):
            shard.assign_tiles(partition, site_count, with_baseline)
        if remote := self._remote:
            for k, partition in enumerate(partitions[1:]):
                remote.submit_call("assign_tiles", partition, site_count, with_baseline, shard=k)()
        for source in previous.gather_shards().shards if previous else []:
            self.broadcast_call("copy_tiles", source)

    def gather_shards(self) -> "ShardPool":
        """Return a local pool of the shards that hold the tiles, copying remote ones."""
        return ShardPool(self._remote.submit_call("copy")() if self._remote else self.shards)
