"""A simulated plant with routine cycles, nuisance alarms, and injected faults of known cause."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

FAULT_KINDS = "recurring", "new", "mid-chain", "off-cycle", "on demand"
MACHINE_COUNT, STEP_COUNT, UNIT_COUNT, NUISANCE_COUNT = 4, 4, 4, 8
FAULT_GAP = 3000.0


class Fault(NamedTuple):
    kind: str
    cause: str
    alarm: str
    time: float
    """When ``alarm`` turned on."""


class Plant:
    """Pulses propagate along ``children``, each link with its own delay and probability."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.children, self.pulses = defaultdict(list), defaultdict(list)

    def add_link(self, source, target, max_delay=30.0, min_probability=0.6):
        delay = math.exp(self.rng.uniform(math.log(0.1), math.log(max_delay)))
        spread, probability = self.rng.uniform(0.02, 0.3), self.rng.uniform(min_probability, 1.1)
        self.children[source].append((target, delay, spread, probability))

    def add_chain(self, sites, **options):
        for source, target in pairwise(sites):
            self.add_link(source, target, **options)

    def propagate(self, site, time, mean_duration, source=None):
        """Add a pulse of ``site`` and its consequences, and return their start times by site."""
        self.pulses[site].append((time, time + mean_duration * self.rng.uniform(0.5, 1.5)))
        starts = {site: time}
        for target, delay, spread, probability in self.children[source or site]:
            if self.rng.random() < probability:
                start = time + delay * self.rng.lognormal(0, spread)
                starts |= self.propagate(target, start, mean_duration)
        return starts

    def list_reports(self, jitter):
        """Each report is late by up to ``jitter``, as if each site were polled separately."""
        rows = []
        for site, pulses in self.pulses.items():
            rows.append((0.0, site, 0))
            latest_end = 0.0
            for start, end in sorted(pulses):
                if start > latest_end + jitter:
                    lags, latest_end = self.rng.uniform(0, jitter, 2), end
                    rows += [(start + lags[0], site, 1), (end + lags[1], site, 0)]
        return tuple(np.array(column) for column in zip(*sorted(rows), strict=True))


def simulate_plant(seed, fault_count=60, jitter=0.0):
    """Return the times, sites and states of the reports, and the faults that raised an alarm.

    | Kind | The cause |
    | recurring | One of two sensors that trip a unit. Each also raises its own alarm. |
    | new | A sensor that has never flipped trips a unit, or raises an alarm that is also new. |
    | mid-chain | A unit trips by itself. |
    | off-cycle | A step of a routine cycle occurs without the previous one, and trips a unit. |
    | on demand | A sensor fails just after a routine step. |
    """
    plant, duration = Plant(seed), (fault_count + 5) * FAULT_GAP
    rng, faults = plant.rng, []
    for machine in range(MACHINE_COUNT):
        steps = [f"step {machine}.{step}" for step in range(STEP_COUNT)]
        plant.add_chain(steps, max_delay=10.0, min_probability=0.9)
        times = (60 + rng.exponential(100, int(duration / 120))).cumsum()
        for time in times[times < duration]:
            plant.propagate(steps[0], time, 8.0)
    for index in range(NUISANCE_COUNT):
        for time in rng.uniform(0, duration, 2 << index % 6):
            plant.propagate(f"nuisance {index}", time, 60.0)
    for unit in range(UNIT_COUNT):
        plant.add_chain([f"trip {unit}", f"pressure {unit}", f"alarm {unit}"])
        plant.add_link(f"trip {unit}", f"lamp {unit}")
        plant.add_link(f"trip {unit}", "horn", max_delay=1.0)
        plant.add_link(f"off-cycle {unit}", f"trip {unit}")
        for sensor in (f"sensor {unit}.0", f"sensor {unit}.1"):
            plant.add_link(sensor, f"trip {unit}")
            plant.add_link(sensor, f"alarm of {sensor}", max_delay=5.0)
        plant.add_chain([f"feedback {unit}", f"alarm of feedback {unit}"], max_delay=5.0)
    for index in range(fault_count):
        kind = FAULT_KINDS[rng.choice(5, p=[0.4, 0.15, 0.15, 0.15, 0.15])]
        time, unit = (index + 4 + rng.uniform(0, 0.7)) * FAULT_GAP, rng.integers(UNIT_COUNT)
        cause, source = f"trip {unit}", None
        if kind == "recurring":
            cause = f"sensor {unit}.{rng.integers(2)}"
        elif kind == "new":
            cause = f"new sensor {index}"
            plant.add_link(cause, f"trip {unit}" if index % 2 else f"alarm of {cause}")
        elif kind == "off-cycle":
            cause, source = f"step {unit}.2", f"off-cycle {unit}"
        elif kind == "on demand":
            cause = f"feedback {unit}"
            time = min(start for start, _ in plant.pulses[f"step {unit}.0"] if start > time)
            time += rng.uniform(0.8, 1.2)
        starts = plant.propagate(cause, time, 150.0 if source is None else 8.0, source)
        alarms = [site for site in starts if site.startswith("alarm")]
        faults += [Fault(kind, cause, alarm, starts[alarm] + jitter) for alarm in alarms]
    return plant.list_reports(jitter), sorted(faults, key=lambda fault: fault.time)
