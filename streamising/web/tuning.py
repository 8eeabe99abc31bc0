"""Tuning constants of the web package. Those of the browser code are in ``static/tuning.js``."""

from typing import NamedTuple


class IncidentLimits(NamedTuple):
    flip_count: int
    explanation_count: int
    site_budget: int
    """A limit on the number of explanations times the number of sites."""


POLL_SECONDS = 0.1  # Between checks for a new view; short enough to appear immediate.
STATUS_INTERVAL_SECONDS = 1.0  # Between status messages, which also show that the server is up.
CLOSE_TIMEOUT_SECONDS = 0.5  # A client that does not answer must not delay the shutdown.
MAX_CONNECTIONS = 200  # Open websockets; bounds the server's memory and work.
VIEW_TIME_FRACTION = 0.02  # Of wall time. Building a view holds the GIL, so learning waits.
LAYOUT_TIME_FRACTION = 0.1  # Of wall time. A layout is computed only for new sites or links.
# Optional samples may take this many seconds, plus this fraction of the elapsed time.
SAMPLE_BASE_SECONDS, SAMPLE_TIME_FRACTION = 1.0, 0.03
RATE_WINDOW_SECONDS = 10.0  # The flip rate is averaged over at least this long.
# Bounds on the history's memory. MIN_SNAPSHOTS overrides the row limit, so that a trend is visible.
MIN_SNAPSHOTS, MAX_SNAPSHOTS, MAX_HISTORY_ROWS = 6, 120, 100_000
# Log evidence for one arrow at which the reverse arrow of a symmetric edge would be listed too.
ONE_WAY_EVIDENCE = 30.0
MAX_LABEL_LENGTH = 28  # Characters of a site's name in the graph.
RELAYOUT_FRACTION = 0.25  # Of links that are new; below it, no site moves.
WEAK_COUPLING = 0.1  # The data count as sufficient when only weaker couplings could be missing.
MAX_LOSS_FRACTION = 0.01  # Of the used input; a larger loss is shown as a problem.
MAX_BROKEN_FRACTION = 0.25  # Of a trigger's earlier probability; below it, the link is broken.
MAX_SUBSET_NODES = 80  # Drawn of a graph that is too large; their names are still legible.
HISTORY_WRITE_SECONDS = 10.0  # Between writes of the history to a store. A crash loses that much.

MAX_EVENT_COUNT = 2**18  # The latest events, copied at each sample for lags and explanations.
MAX_HISTOGRAM_ARROWS = 1000  # In a report; each histogram takes about 0.5 kB.
# The timeline of a running feed is rebuilt repeatedly, and that of a report or finished feed once.
LIVE_LIMITS = IncidentLimits(20_000, 200, 20_000)
FINAL_LIMITS = IncidentLimits(MAX_EVENT_COUNT, 2000, 200_000)
INCIDENT_TIME_FRACTION = 0.1  # Of wall time, for rebuilding the timeline while a page is open.
MAX_INCIDENT_DELAY_SECONDS = 15.0  # Between two such builds.
MAX_TICK = 1e-3  # The coarsest rounding of a flip's time, in the unit of the times.
MIN_CAUSE_FRACTION = 0.5  # Of a flip's rate; an earlier flip with less is not shown as its cause.
MIN_ROOT_PROBABILITY = 0.02  # Less likely root causes are omitted.
MAX_FLOODS = 100
HORIZON_FLIP_COUNT = 3  # The feed's mean number of flips within the horizon of a prediction.
MAX_PREDICTED_SITES, MIN_PREDICTED_PROBABILITY = 5, 0.01
