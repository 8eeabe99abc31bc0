"""A simulated plant with delayed links, in which a valve slows, a sensor dies and alarms flood."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamising.model.simulator import SimulatedReports


class _Link(NamedTuple):
    source: str
    target: str
    delay: float
    """In seconds, like all times here."""
    probability: float


SLOW_VALVE, DEAD_SENSOR, TRIPPED_PUMP = "tank/valve", "line/exit_sensor", "alarm/cooling_trip"
# The sites that also start by themselves, and their mean idle time. Slower ones are learned later.
_IDLE_TIMES = {
    "tank/pump": 60.0,
    SLOW_VALVE: 900.0,
    "line/feeder": 90.0,
    "line/conveyor": 600.0,
    "boiler/burner": 240.0,
    TRIPPED_PUMP: 1200.0,
    "alarm/oil_hot": 2400.0,
    "alarm/air_low": 2400.0,
    "alarm/water_low": 2400.0,
}
_LINKS = (
    _Link("tank/pump", SLOW_VALVE, 4.0, 0.95),
    _Link(SLOW_VALVE, "tank/flow", 1.0, 0.9),
    _Link("line/feeder", "line/conveyor", 8.0, 0.9),
    _Link("line/conveyor", DEAD_SENSOR, 2.0, 0.95),
    _Link("boiler/burner", "boiler/fan", 6.0, 0.9),
    _Link("boiler/fan", "boiler/damper", 1.0, 0.9),
    _Link(TRIPPED_PUMP, "alarm/oil_hot", 10.0, 0.6),
    _Link("alarm/oil_hot", "alarm/bearing_hot", 2.0, 0.9),
    _Link("alarm/oil_hot", "alarm/vibration", 2.0, 0.9),
    _Link(TRIPPED_PUMP, "alarm/air_low", 10.0, 0.6),
    _Link("alarm/air_low", "alarm/clamp_open", 1.0, 0.9),
    _Link("alarm/air_low", "alarm/jam", 1.0, 0.9),
    _Link(TRIPPED_PUMP, "alarm/water_low", 10.0, 0.6),
    _Link("alarm/water_low", "alarm/steam_low", 1.5, 0.9),
    _Link("alarm/water_low", "alarm/rinse_cold", 1.5, 0.9),
)
SITES = tuple(dict.fromkeys(site for link in _LINKS for site in link[:2]))
ARROWS = frozenset(link[:2] for link in _LINKS)
SLOWDOWN_FACTOR = 1.5
_DELAY_SPREAD = 0.1  # the standard deviation of the log of a delay
_MIN_IDLE_TIME, _ON_TIME_RANGE = 20.0, (20.0, 50.0)
_FLOOD_MARGIN = 700.0  # no alarm starts by itself this near to the flood, and every link works
_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Faults:
    """The time at which each fault occurs."""

    slow_valve: float
    dead_sensor: float
    flood: float

    @classmethod
    def within(cls, duration: float) -> "Faults":
        return cls(0.45 * duration, 0.62 * duration, 0.85 * duration)


def simulate_plant(
    faults: Faults, duration: float, rng: np.random.Generator
) -> Iterator[SimulatedReports]:
    """Yield times, indices into ``SITES`` and states, in chunks. ``duration`` may be infinite."""
    reports = _iter_reports(faults, duration, rng)
    while chunk := list(islice(reports, _CHUNK_SIZE)):
        times, sites, states = zip(*chunk, strict=True)
        codes = np.array([SITES.index(site) for site in sites], np.int32)
        yield SimulatedReports(np.array(times), codes, np.array(states, np.int8))


def _iter_reports(
    faults: Faults, duration: float, rng: np.random.Generator
) -> Iterator[tuple[float, str, bool]]:
    states = dict.fromkeys(SITES, False)
    yield from ((0.0, site, False) for site in SITES)
    # An entry is a time, a site, its new state, and whether it belongs to the site's own cycle.
    queue = [(_draw_idle_time(site, rng), site, True, True) for site in _IDLE_TIMES]
    queue.append((faults.flood, TRIPPED_PUMP, True, False))
    heapq.heapify(queue)
    while queue[0][0] <= duration:
        time, site, state, is_spontaneous = heapq.heappop(queue)
        if is_spontaneous:
            wait = rng.uniform(*_ON_TIME_RANGE) if state else _draw_idle_time(site, rng)
            heapq.heappush(queue, (time + wait, site, not state, True))
        is_alarm = site.startswith("alarm/")
        is_flooding = is_alarm and abs(time - faults.flood) < _FLOOD_MARGIN
        is_dead = site == DEAD_SENSOR and time > faults.dead_sensor
        if states[site] == state or (state and (is_dead or (is_flooding and is_spontaneous))):
            continue
        states[site] = state
        yield time, site, state
        # An alarm clears by itself. Any other site turns off after its source does.
        if is_alarm and state and not is_spontaneous:
            heapq.heappush(queue, (time + rng.uniform(*_ON_TIME_RANGE), site, False, False))
        for source, target, delay, probability in _LINKS:
            if source != site:
                continue
            if (is_flooding or rng.random() < probability) if state else not is_alarm:
                is_slow = target == SLOW_VALVE and state and time > faults.slow_valve
                delay *= rng.lognormal(0, _DELAY_SPREAD) * (SLOWDOWN_FACTOR if is_slow else 1)
                heapq.heappush(queue, (time + delay, target, state, False))


def _draw_idle_time(site: str, rng: np.random.Generator) -> float:
    return _MIN_IDLE_TIME + rng.exponential(_IDLE_TIMES[site])
