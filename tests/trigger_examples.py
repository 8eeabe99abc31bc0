"""A graph with literal triggers, and a feed in which a valve follows a pump."""

import math

import numpy as np

from streamising import Arrow, Graph, SiteSummary
from streamising.results.trigger import Trigger

# The delays are in milliseconds.
OPENING = Trigger(True, True, 2000.0, 1900.0, 2100.0, 0.94, 212, 0.8)
CLOSING = Trigger(False, False, 500.0, 450.0, 550.0, 0.5, 200, 0.25)
INHIBITION = Trigger(True, True, 20.0, 10.0, 30.0, math.nan, 150, math.nan, 0.25)
TRIGGER_GRAPH = Graph(
    time=1000.0,
    sites={
        name: SiteSummary(name, flip_count, 0.0, -0.1, 0.1, 1.0, "glauber", math.inf, ())
        for name, flip_count in {"pump": 424, "valve": 400, "fan": 90, "idle": 3}.items()
    },
    undersampled=("pump", "valve", "fan", "idle"),
    arrows=(
        Arrow("pump", "valve", True, 90.0, triggers=(OPENING, CLOSING), seconds_per_unit=1e-3),
        Arrow("valve", "fan", True, 30.0, triggers=(INHIBITION,), seconds_per_unit=1e-3),
    ),
)


def simulate_pump_and_valve(cycle_count=200):
    """Return (time, site, state) rows. The valve lags by 2 s on opening and 0.5 s on closing."""
    rng, rows = np.random.default_rng(0), [(0.0, "pump", 0), (0.0, "valve", 0)]
    for start in np.cumsum(30 + rng.exponential(60, cycle_count)).tolist():
        end = start + rng.uniform(8, 25)
        rows += [(start, "pump", 1), (start + rng.normal(2, 0.05), "valve", 1)]
        rows += [(end, "pump", 0), (end + rng.normal(0.5, 0.02), "valve", 0)]
    return rows
