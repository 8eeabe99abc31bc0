"""Tuning constants of the per-site regression."""

# Prior precision of a coupling.
COUPLING_RIDGE = 1.0
# The same for clock and field. More would shift a rare alarm's large field to its couplings.
WEAK_RIDGE = 0.01
# Log-likelihood change at which Fisher scoring stops, and its iteration limit.
CONVERGENCE_TOLERANCE, MAX_ITERATIONS = 0.02, 60
# Information on a moderate coupling above which the log-likelihood is effectively quadratic.
MIN_QUADRATIC_INFORMATION = 150
# Log-likelihood per site that each of RATE_LINKS must gain to be selected.
LINK_PENALTIES = 0.0, 0.05, 1.0, 0.3
# Log-likelihood that one site must gain to use a different link from the other sites.
SITE_LINK_PENALTY = 6.0
# Fraction of flips tied with each covariate's above which the lost order biases the likelihood.
MAX_TIED_FRACTION = 0.03
# A covariate with this z is far above any threshold, so a refit would change no decision.
CONCLUSIVE_Z = 7.0
# A site that can use a smaller fraction of its flips is also fitted without its missing covariates.
MIN_USABLE_FRACTION = 0.75

# Standard deviation of the normal prior on a coupling, over which the evidence is averaged.
PRIOR_SCALE = 0.4
# Alpha is allocated after this many flips per site. Pairs of the sites present then get this
# fraction. Half of the rest is for earlier decisions, and half for sites that appear later.
ALLOCATION_FLIPS_PER_SITE, INITIAL_ALPHA_FRACTION = 32, 0.86
# Flips per stratum: few enough that bursts and slow drivers act between strata, not within one.
STRATUM_FLIPS = 12
# Bounds on the number of time blocks over which the variance of a score is estimated.
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 32, 1024

# Dwell times per site that the diagnostics read, and the minimum for a diagnosis.
DWELL_SAMPLE_SIZE, MIN_DWELL_COUNT = 256, 30
# Sites diagnosed per batch, so that their dwell times stay in the CPU cache.
DIAGNOSIS_BATCH_SIZE = 256
# A site is regular below this log(mean) − mean(log) of its dwell times, and a pulse below this
# ratio to the value for exponential dwell times.
MAX_REGULAR_DISPERSION = 0.35
# A cycle is rapid if it is this many times shorter than the site's mean (probability 0.001 under
# the model). A site is chattering if this fraction of its cycles is rapid.
RAPID_CYCLE_FACTOR, MIN_CHATTERING_FRACTION = 50, 0.25
# A site is polled if this fraction of its dwell times in each state lasts a single poll, or if
# this fraction of its flips per covariate falls in the same scan as a covariate's flip.
SINGLE_POLL_FRACTION, SAME_SCAN_FRACTION = 0.08, 0.03

# Above this many tables the counters outgrow the CPU cache, and prefetch this many events ahead.
MAX_CACHED_TABLES, PREFETCH_DISTANCE = 20_000, 4
# Events in a slice from which counting it is worth a background thread.
MIN_BACKGROUND_EVENTS = 1 << 14
# Index bits of the hash table of configurations, so that it stays in the CPU cache.
MAX_HASH_BITS = 14

LOG_RATIO_PRIOR_SCALE = 1.6  # the prior standard deviation of a log rate ratio

# Seasonality. A site with more flips per day sees the daily cycle as a slow driver.
MAX_SEASONAL_FLIPS_PER_DAY = 1000
# Each matching design: the observed days that it needs, its step in days, its steps in each
# direction, and the fraction of the threshold z that it must reach. The adjacent days give few
# controls, but are free of drift over the year.
MATCHING_DESIGNS = (2, 1, 14, 1.0), (28, 1, 1, 0.45), (28, 7, 8, 0.75)
MAX_CONTROL_COUNT = 12  # per flip
LONG_LOG_DAY_COUNT = 10  # above it, a control's day must be of its case's class in any time zone
# A site is periodic if this fraction of at least this many flips recurs within this many seconds.
MIN_PERIODIC_FRACTION, MIN_PERIODIC_FLIP_COUNT, MAX_PERIODIC_DEVIATION = 0.7, 6, 900.0

# Conditional logit. The predicted gain at which Newton's method stops, and its largest step.
LOGIT_TOLERANCE, MAX_LOGIT_STEP = 0.025, 2.0
MAX_NULL_ADJUSTMENT = 1.5  # of another log ratio, when a covariate is removed
MAX_APPROXIMATE_REFIT_GAIN = 0.3  # above it, the null model is refitted exactly
MAX_PRIOR_VARIANCE_FRACTION = 0.95  # a larger posterior variance means that there is no information
LOGIT_BLOCK_Z_SLACK = 0.5  # a z from blocks is noisy, so it may be this far below the model's
