"""Thresholds and budgets of the trigger, silence and chatter tests. Evidence is in nats."""

# Trials. A trigger's span is this multiple of its 95th percentile delay.
SPAN_FACTOR = 1.5
# A trial's horizon is at most this many spans. It is shortened until the target's other flips are
# expected to be this fraction of the responses.
MAX_HORIZON_SPANS, HORIZON_COINCIDENCE_FRACTION = 10, 0.02
# Above this fraction of responses by chance, the trials do not measure the trigger.
MAX_COINCIDENCE_FRACTION = 0.2
# Fractions of a trigger's alpha: for a lower and higher probability, a longer and shorter delay.
ALPHA_FRACTIONS = 0.6, 0.1, 0.2, 0.1
# Delays are ranked in logarithmic bins below the horizon: their number, and the number per e-fold.
LAG_BIN_COUNT, LAG_BINS_PER_E_FOLD = 192, 24
# After a failed test, the next one needs this multiple of the log evidence, up to the maximum.
TRIGGER_BACKOFF, MAX_CAPITAL = 1.5, 1e100
# Smaller changes are not reported: a ratio of delays, and a difference of probabilities.
MIN_DELAY_RATIO, MIN_PROBABILITY_CHANGE = 1.1, 0.02
# The trials that must precede a change, and the blocks over which their variation is measured.
MIN_BASELINE_TRIALS, MIN_BLOCK_COUNT = 32, 8
# After this many changes of a delay or probability, a return to its earlier range is not reported.
MAX_RECURRING_CHANGES = 4

# The latest events that a test reads.
MAX_EVENT_COUNT = 1 << 20
# Single reports that may wait in a buffer while a trigger is monitored or a site is silent.
MAX_BUFFERED_REPORTS = 16

# Silences. Idle times are read after this many events per site, and at least the second number.
BLOCK_EVENTS_PER_SITE, MIN_BLOCK_EVENTS = 4, 32
# The largest earlier silences or bursts, from which the tail of their distribution is estimated.
TAIL_COUNT = 16
# The shape, in flips, of the gamma prior with mean 1 on each factor of the expected flips.
FACTOR_PRIOR = 1.0
# The equally likely shapes of the gamma distribution of a site's activity on one day.
DAY_FACTOR_SHAPES = tuple(2.0**power for power in range(-3, 7))
# A product of factors can exceed 1, so the probability of a flip in one burst is capped.
MAX_FLIP_PROBABILITY = 0.9
# A site is tested once it is idle for this multiple of its longest silence. In an Ising system the
# change detector finds a stuck sensor sooner, and a test costs more than the flips that it reads.
IDLE_FACTOR, ISING_IDLE_FACTOR = 1.0, 3.0
# The sites whose flips predict most of a site's own. The scan estimates a silence's size from them.
COMPANION_COUNT = 4
# The blocks with a flip over which the length of a site's longest silence decays by a factor of e.
LONGEST_SILENCE_MEMORY = 1 << 13

# Chatter. The flips in the smallest tested burst, a power of two, and the number of its doublings.
MIN_CHATTER_FLIPS, CHATTER_SCALE_COUNT = 32, 7
# Chatter has over this multiple of the flips of the largest earlier burst of the same duration. It
# ends once the site is the second number of flips behind its rate divided by that multiple.
CHATTER_FACTOR, CHATTER_END_FLIPS = 2.0, 32
# Its mean cycle is below this quantile of the earlier ones. A site with few earlier bursts is
# compared with the other sites, once they have had the second number.
SHORT_CYCLE_QUANTILE, MIN_FEED_WINDOWS = 0.05, 256
# Chatter that returns within this fraction of the history's duration resumes the same episode.
MAX_CHATTER_PAUSE_FRACTION = 1 / 16
# The usual definition of a chattering alarm: this many raises within this many seconds.
ALARM_CHATTER_COUNT, ALARM_CHATTER_SECONDS = 3, 60.0
# A site chatters constantly if it has this multiple of the flips at that quantile of the sites, and
# if this many of its raises meet that definition.
DOMINANT_FLIP_FACTOR, BUSY_SITE_QUANTILE, MIN_CHATTER_RAISES = 20, 0.75, 10

# A failed test adds up to the first number to the log of the ratio at which a test is due, for all
# sites. The log decays by the second as the events grow by a factor of e.
BACKOFF, BACKOFF_DECAY = 0.08, 1.0
# Once a site has had this many reported silences, or episodes of chatter, they count as usual.
RECURRING_EPISODE_COUNT = 2
