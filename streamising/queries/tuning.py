"""Tuning constants of predictions and explanations."""

# The latest events from which the rates are fitted, and among which flips can be explained.
MAX_EVENT_COUNT = 2**21
# The latest events of one site to which its rates are fitted.
MAX_FIT_EVENT_COUNT = 2**13
# A site is refitted at least this often while the events double, or are all replaced.
MIN_REFITS_PER_TURNOVER = 16
# Ranges of a site's dwell time that have their own rate, and the dwells that each range needs.
AGE_BIN_COUNT, DWELLS_PER_AGE_BIN = 18, 8
# The levels to which the summed state effects of a site's sources are rounded.
LEVEL_COUNT = 15
# Shapes, in flips, of the gamma priors on the rate of a range, and on the factor of a level.
AGE_PRIOR, LEVEL_PRIOR = 0.5, 2.0
MAX_LOG_RATIO = 10.0

# The steps into which a horizon is divided, and the longest chain of flips that is followed in it.
STEP_COUNT, MAX_CHAIN_LENGTH = 24, 4

# The events before a flip, and the flips of each site among them, that may be unmodelled causes.
LOOKBACK_EVENT_COUNT, CANDIDATES_PER_SITE = 2**15, 4
# The latest rare flips that are weighed as causes of another.
MAX_CANDIDATE_COUNT = 64
# A flip is rare if at most this many are like it. With more, the graph's arrows are reliable.
MAX_PRECEDENT_COUNT = 64
# Flips of a frequent transition are like a given one up to this multiple of its hazard.
SIMILAR_HAZARD_RATIO = 4.0
# An unmodelled cause has a log-uniform median delay. This is the log of the range, 1 ms to an hour.
LOG_DELAY_RANGE = 15.0
# The standard deviation of its log delay is one of these, in ascending order.
LOG_DELAY_SPREADS = 0.1, 0.3, 1.0
# The resolution of delays is this quantile of the gaps between that many of the latest events.
RESOLUTION_QUANTILE, RESOLUTION_EVENT_COUNT = 0.1, 256
# Paths with a lower probability are not followed, and root causes with one are not listed.
MIN_PROBABILITY = 1e-4
MAX_ROOT_CAUSE_COUNT, MAX_VISITED_FLIPS = 10, 256
# The flips of a site, on each side of a time, from which its rate at that time is estimated.
LOCAL_FLIP_COUNT = 6
# A flip that another follows with this probability is as likely its cause as only its occasion.
# An untested link needs more than an arrow, since nothing has ruled out a common cause.
ARROW_MIDPOINT, UNTESTED_MIDPOINT = 0.2, 0.4
# The odds of being the cause grow as this power of the odds of being followed.
SUFFICIENCY_EXPONENT = 4
# A state is brief if the time in it is below this fraction of the time in the other state.
MAX_BRIEF_RATIO = 0.25

# ISA-18.2 starts a flood at ten alarms in ten minutes.
FLOOD_ALARM_COUNT, FLOOD_SECONDS = 10, 600.0
