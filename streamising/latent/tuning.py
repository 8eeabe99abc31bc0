"""Budgets and thresholds of the search for unreported causes. Evidence is in nats."""

# A common cause's memory is a fraction of the dependence that it induces. The memory test
# therefore reads enough flips to give the edge this z, up to a limit for each site.
TEST_EDGE_Z, MAX_FLIP_COUNT = 24.0, 1 << 15
# A first, cheap fit reads enough flips to give the memory test this −log p.
PILOT_MEMORY = 30.0
# The −log p from which a memory test that falls short is repeated on four times the flips.
SUGGESTIVE_MEMORY = 3.0
# The time constants of the memory test's traces, in mean dwell times of the target.
TRACE_TIMES = 0.05, 0.4, 4.0
# The fits that chance may start when all edges of an Ising system are tested once.
NULL_FIT_COUNT = 0.2
# The growth of a pair's flips before its next memory test, and of a driver's before its next fit.
TEST_GROWTH, FIT_GROWTH = 7.0, 1.0
# The first of those, once a test has had its full power.
POWERED_TEST_GROWTH = 63.0
# The first two, at a flush; and that before a fit which would examine a new link.
FLUSH_GROWTH, NEW_LINK_GROWTH = 0.3, 0.1

# Fits in one decision that start from a triangle without clear memory, which bounds their cost.
MAX_TRIANGLE_FITS = 2
# The fraction of such a pair's triangles whose signs must be those of one driver.
MIN_SIGN_FRACTION = 0.9
# Without a budget, that fraction is of at least this many triangles at the pair's two sites.
MIN_BALANCED_COUNT = 10

# Fits that find nothing may cost this much at first, and this much more for each flip of the feed.
# Beyond that, only the clearest signs of a driver start a fit. The unit is one interval of one
# site, and each site of a fit adds the overhead.
INITIAL_BUDGET, BUDGET_PER_FLIP, FIT_OVERHEAD = 300_000, 0.5, 3000

# The flips of each site of a pair below which no driver could reach the threshold.
MIN_FLIP_COUNT = 32
# Limits of one fit: its events, its events times its couplings, and the sites that it models.
MAX_EVENT_COUNT, MAX_WORK, MAX_TARGET_COUNT = 1 << 16, 1 << 22, 64
# The sites whose states may act on the driver in return. More would add little.
MAX_FEEDBACK_COUNT = 5
# The members with the strongest links, whose sensors are noisy in the alternative hypothesis.
MAX_NOISY_COUNT = 2
# The driver's initial clocks, relative to the flip rate of its slowest member.
INITIAL_SPEEDS = 1.0, 8.0
# EM stops after this many accelerated steps, or when one gains less than the tolerance.
MAX_ITERATIONS, TOLERANCE = 25, 0.3

# EM steps for a site's bursts, and the gain for each flip from which they are modelled. A driver
# alone gives a few hundredths.
BURST_ITERATIONS, MIN_BURST_GAIN = 12, 0.08

# The weakest coupling to a driver that makes a site one of its members.
MIN_DRIVER_COUPLING = 0.15
# The coupling from which a site copies the driver: it takes that state 97% of the time.
COPY_COUPLING = 1.75
# A link must keep this fraction of its coupling. A cause with more than two states leaves a little.
MIN_REMAINING_FRACTION = 1 / 3
# Below this fraction, a link between two members is tested by a fit without it.
MAX_CONTESTED_FRACTION = 0.75
# A fit is extended to more sites only if it contests a link that has this z.
MIN_CONTESTED_Z = 3.0
# The relative standard error of the part of such a coupling that is credited to the driver.
DRIVER_SHARE_ERROR = 0.125

# A triangle of polled sites is real if influence passes through it with the first z, and exceeds
# any immediate effect with the second. Chance gives the first in one of 80 tests, and a feed gets
# about four. The test reads at most this many sites of a group.
TRANSMISSION_Z, MAX_TESTED_MEMBER_COUNT = (2.25, 1.0), 6
# A site joins an ambiguous group if it is linked to more than this fraction of it.
MIN_LINKED_FRACTION = 1 / 3
