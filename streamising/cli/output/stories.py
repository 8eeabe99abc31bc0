"""What the demo simulates and prints: the plant's story, or an Ising model from the options."""

import asyncio
import math
from bisect import insort
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from numpy.random import Generator

from streamising.cli.output import live
from streamising.common.formatting import format_count, format_names, format_time
from streamising.common.types import Site, Time
from streamising.estimator import Estimator
from streamising.live import Watcher
from streamising.model import Schedule, SimulatedReports, compare, plant, simulate_chunks
from streamising.results.update import Update

_FLOOD_LENGTH = 60.0  # in seconds; the plant's last alarm is raised well within it


class Story(Protocol):
    title: str
    introduction: str
    sites: Sequence[Site]

    def simulate_reports(self) -> Iterator[SimulatedReports]: ...

    async def print_updates(self, watcher: Watcher) -> None:
        """Run ``watcher`` until it stops."""

    def print_result(self, watcher: Watcher) -> None: ...


class ModelStory(Story):
    def __init__(self, schedule: Schedule, duration: float, rng: Generator) -> None:
        self._schedule, self._duration, self._rng = schedule, duration, rng
        self.title, self.sites = "A simulated system", schedule.first.sites
        self.introduction = (
            f"{len(self.sites)} simulated sites are flipping. Edges are printed as they are found:"
        )

    def simulate_reports(self) -> Iterator[SimulatedReports]:
        return simulate_chunks(self._schedule, self._duration, seed=self._rng)

    async def print_updates(self, watcher: Watcher) -> None:
        await live.print_updates(watcher)

    def print_result(self, watcher: Watcher) -> None:
        live.print_result(watcher, compare(watcher.graph, self._schedule))


class PlantStory(Story):
    """Prints what happens in the plant between the updates. The estimator is told none of it."""

    def __init__(self, duration: float, rng: Generator, *, is_endless: bool) -> None:
        self._faults, self._rng = plant.Faults.within(duration), rng
        self._end_time = math.inf if is_endless else duration
        self.title, self.sites = "A simulated bottling plant", plant.SITES
        self.introduction = (
            f"A bottling plant with {len(self.sites)} signals is running. The estimator sees only "
            "their flips, and prints what it finds.\nLines with TRUTH say what happens in the "
            "plant. Times are simulated seconds."
        )
        self._confirmed_pairs: set[tuple[Site | None, Site | None]] = set()
        self._is_flood_explained = False
        faults, slowdown = self._faults, plant.SLOWDOWN_FACTOR - 1
        self._pending_lines = [
            (faults.slow_valve, f"TRUTH: {plant.SLOW_VALVE} takes {slowdown:.0%} longer to open"),
            (faults.dead_sensor, f"TRUTH: {plant.DEAD_SENSOR} dies"),
            (faults.flood, f"TRUTH: {plant.TRIPPED_PUMP} sets off all other alarms"),
        ]
        if is_endless:
            text = "TRUTH: nothing else will fail. The plant runs until you press Ctrl-C."
            self._pending_lines.append((duration, text))

    def simulate_reports(self) -> Iterator[SimulatedReports]:
        return plant.simulate_plant(self._faults, self._end_time, self._rng)

    async def print_updates(self, watcher: Watcher) -> None:
        record_decision, loop = watcher.on_decision, asyncio.get_running_loop()
        decision_times: deque[Time | None] = deque([None], maxlen=2)

        def handle_decision(estimator: Estimator, counts: dict[str, Any]) -> None:
            if record_decision:
                record_decision(estimator, counts)
            if line := self._explain_flood(estimator):
                loop.call_soon_threadsafe(insort, self._pending_lines, line)
            # This decision's updates are not printed yet, so only the previous one's lines are due.
            decision_times.append(estimator.graph().time)
            loop.call_soon_threadsafe(self._print_due_lines, decision_times[0])

        watcher.on_decision = handle_decision
        async for update in watcher:
            self._print_update(update)
        self._print_due_lines(watcher.graph.time)

    def print_result(self, watcher: Watcher) -> None:
        live.print_result(watcher)
        pairs = {(x.source, x.target) for x in watcher.graph.arrows if x.confirmed}
        false_names = [f"{a} → {b}" for a, b in self._confirmed_pairs - plant.ARROWS]
        live.print_line("")
        live.print_line(
            f"Compared with the truth: {len(pairs & plant.ARROWS)} of the plant's "
            f"{len(plant.ARROWS)} links are confirmed, and "
            f"{format_count(len(false_names), 'false link')} at any time"
            f"{': ' * bool(false_names)}{format_names(sorted(false_names))}."
        )

    def _print_update(self, update: Update) -> None:
        self._print_due_lines(update.time)
        if update.kind in ("confirmed", "arrow_confirmed"):
            # An edge has no direction, so it is true if either arrow is.
            is_reversed = update.kind == "confirmed" and (update.b, update.a) in plant.ARROWS
            self._confirmed_pairs.add((update.b, update.a) if is_reversed else (update.a, update.b))
        if update.kind != "refined":
            for line in live.format_update_lines(update):
                live.print_line(line)

    def _print_due_lines(self, time: Time | None) -> None:
        while isinstance(time, float) and self._pending_lines and self._pending_lines[0][0] <= time:
            line_time, text = self._pending_lines.pop(0)
            live.print_line(f"{format_time(line_time)}  {text}")

    def _explain_flood(self, estimator: Estimator) -> tuple[float, str] | None:
        """Return a line with the explanation, once, at the first decision after the flood."""
        time, end_time = estimator.graph().time, self._faults.flood + _FLOOD_LENGTH
        if self._is_flood_explained or not (isinstance(time, float) and time > end_time):
            return None
        self._is_flood_explained = True
        incident = estimator.explain_flood(self._faults.flood)
        return (end_time, f"flood: {incident.sentence}") if incident else None
