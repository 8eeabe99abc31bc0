"""Budgets of the decision schedule and the report pipeline, and thresholds of the graph summary."""

# Events between decisions: at least the first number, and per site between the other two.
MIN_DECISION_INTERVAL, MIN_INTERVAL_PER_SITE, MAX_INTERVAL_PER_SITE = 256, 16, 1 << 15
# Evidence grows with the data, so the interval is a fraction of the retained events. It is larger
# from MEDIUM_SITE_COUNT sites on and in a dense graph, where decisions are expensive.
GROWTH, MEDIUM_GROWTH, MEDIUM_SITE_COUNT = 0.2, 0.33, 64
# After this many flips per site and a decision without news, the change detector keeps watch.
STABLE_FLIPS_PER_SITE, STABLE_GROWTH = 400, 0.6
BLOCKWISE_GROWTH = 0.6  # each blockwise decision screens all retained events again
PROMISING_Z = 4.0  # twice the data would hardly bring a pair from below this z to the threshold
HUGE_SITE_COUNT = 10_000  # with candidate pairs among this many sites, decisions dominate the cost
MAX_WINDOW_FRACTION = 0.4  # of the window, which may pass between decisions however few the events

# Events committed at a time. Handing them to another thread is expensive, so batches are large, but
# they shrink before a decision, which must wait for that thread.
MIN_COMMIT_SIZE, MAX_COMMIT_SIZE, COMMIT_SIZE_PER_SITE = 1 << 16, 1 << 18, 32
MAX_TIE_LENGTH = 1 << 18  # events; a tie waits for a later time, but a stuck clock must not block
MAX_ENCODE_SIZE = 1 << 17  # reports encoded at a time, which the log holds on top of its budget
MAX_CHANGE_UPDATES = 1000  # changes and anomalies kept for graph.events

UNDERSAMPLED_COUPLING = 1.0  # a site that could hide a stronger edge to a typical partner
POWER_Z = 2.0  # an edge of strength `hiding` is confirmed unless its z falls this far short
MIN_ASYMMETRY = 0.5  # of the coupling; two directions that differ less agree, however significantly
