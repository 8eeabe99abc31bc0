"""Thresholds and budgets of change detection. Margins are log evidence above the threshold."""

# Detector. Events per site between evaluations, since one of all pairs costs as much as n flips.
EVENTS_PER_SITE, LARGE_EVENTS_PER_SITE, MIN_EVALUATION_INTERVAL = 10, 32, 96
BASELINE_FLIPS, LARGE_BASELINE_FLIPS = 120, 400  # flips before a site is monitored
DETECTOR_EFFICIENCY = 0.58  # the smallest ratio of the detector's z² to the exact test's
MIN_DETECTOR_LIMIT = 20.0  # z² below which noise would trigger too many exact tests
# A failed test multiplies a site's limit by the factor. Its log decays as the site's data doubles.
BACKOFF_FACTOR, BACKOFF_DECAY = 1.25, 0.2
# For the detector's limits: the flips by which a change time is uncertain, and the log evidence
# that averaging over the change's size costs.
CHANGE_TIME_FLIP_COUNT, SIZE_PENALTY = 20, 1.5
# Above this ratio of a site's residual variance to the model's, its pairs are also tested on a
# schedule: after this many flips of the slower site.
MAX_OVERDISPERSION, SCHEDULED_TEST_INTERVAL = 1.5, 256
BASELINE_INCREMENTS = 24  # increments of the residual that make its variance reliable
MAX_SCHEDULED_SCALE = 8  # in intervals; a power of two
DEFERRED_COOLDOWN = 128  # flips without a crossing, after a pair is deferred to the schedule

# Change-point test. Fractions of alpha: for confirmed edges, other pairs, and fields and clocks.
ALPHA_FRACTIONS = 0.45, 0.35, 0.2
TYPICAL_SHIFT = 0.45  # the centre of the log-normal prior on the size of a change
VANISH_PROBABILITY, REVERSE_PROBABILITY = 0.35, 0.15  # prior for a changed edge: to zero, to -A
CLOCK_SHIFT_FACTOR = 2.0  # clocks change by more than fields and couplings do
PRIOR_START_FLIP_COUNT = 100  # flips of a site at which the prior on the change time starts
MIN_TEST_FLIP_COUNT, TEST_SCALE_COUNT = 2048, 6  # a test reads this many flips, or detector scales
INCONCLUSIVE_MARGIN = 7.0  # this near the threshold, more data may still decide
ROBUST_Z_FRACTION = 0.6  # where the model fits, the robust z must reach this fraction of the z
NEAR_Z_FRACTION = 0.7  # where it does not, more data may decide above this fraction of the limit
SUSTAINED_Z = 2.5  # the z over time blocks above which a change counts as sustained
CHANGED_EDGE_Z = 2.5  # the z above which another edge of the site counts as changed too
MIN_SITE_SHIFT = 0.15  # a smaller change of a field or log clock is not worth reporting
# A change must keep this fraction of its gain in feed time, if there are this many other sites.
FEED_TIME_GAIN_FRACTION, MIN_CLOCK_SITES = 0.5, 2
# The margin that a field or clock always needs, and that an ambiguous change needs.
SITE_CHANGE_MARGIN, AMBIGUOUS_MARGIN = 6.0, 20.0

# Change tracker.
MAX_RECURRING_CHANGES = 2  # after this many changes of a field or clock, only extremes are reported
REWIRING_PAIR_COUNT = 3  # this many changed pairs of a site, and half its edges, are a rewiring
STALE_EVIDENCE_Z = 4.0  # at which two estimates of a coupling contradict each other
MIN_GLOBAL_CHANGE_SITES = 6  # if this many sites and a third of all change, the rest are reset too

# Faults. A stuck sensor has at most the first number of flips where the second was expected.
MAX_STUCK_FLIPS, MIN_STUCK_EXPECTED_FLIPS = 2, 15
# Flips over expected flips at which a site chatters: if independent of its neighbours, or isolated.
CHATTER_FACTOR, ISOLATED_CHATTER_FACTOR = 2.5, 6.0
DIAGNOSIS_MARGIN, RECOVERY_MARGIN = 5.0, 14.0  # log-likelihood lead to name a fault, and to end it
UNSTUCK_FLIP_COUNT = 10  # a sensor that flips this often is no longer stuck, however slowly
RECOVERY_FLIP_COUNT = 1 << 10  # flips per site that a recovery check reads
RECOVERY_CHECK_INTERVALS = 24, 512  # events per site between checks: for new and for old faults
FAULT_HISTORY_LENGTH = 2  # after this many faults of a sensor, only a much longer one is reported
