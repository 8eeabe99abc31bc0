"""Tuning constants of the difference package. Sizes of changes are in units of a coupling."""

# Input.
MIN_SNAPSHOT_CHANGES = 1.5  # mean changes per row of snapshots; a wide table of flips has about 1
MIN_EXPECTED_FLIPS = 30  # predicted by the other recording, for a constant site to count as stuck
# A log is sampled this often per flip of an average site, within these limits on the table's size.
SAMPLES_PER_FLIP, MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 4, 2000, 10_000_000
LOG_PROGRESS_WEIGHT = 2  # time to learn one log, relative to that of the tests

# Screening.
NEIGHBOUR_Z = 3.5  # of a partial correlation, for a site to be a covariate
CANDIDATE_Z, MAX_CANDIDATE_COUNT = 3.0, 20  # the same for its change; and such covariates per site
SCAN_COVARIATE_COUNT, TEST_COVARIATE_COUNT = 9, 24  # covariates per fit, in the scan and in a test
SHORTLIST_FRACTION = 0.7  # of the threshold, from which a pair is tested: the scan's z is rough

# Joint fit. Ridges are prior precisions: of a coupling's change, its mean, and a clock or field.
CHANGE_RIDGE, MEAN_RIDGE, WEAK_RIDGE = 0.5, 0.25, 0.01
LIKELIHOOD_TOLERANCE = 0.005  # predicted gain in log-likelihood at which Fisher scoring stops

# Tests.
BLOCK_COUNT = 256  # time blocks per recording, before merging; a power of 2
# Minimum variance as a fraction of the model's, and minimum block count. The information in dwell
# times is only roughly known, and they stay correlated far longer than the residuals of flips.
FLIP_VARIANCE_LIMITS, DWELL_VARIANCE_LIMITS = (1.0, 32), (0.4, 8)
DWELL_FRACTION = 0.55  # of the z and size that dwell times must show: they are less informative
# Fractions of alpha. The remainder is a reserve, since the tails are only approximately normal.
PAIR_ALPHA_FRACTION, FAMILY_ALPHA_FRACTION, FIELD_ALPHA_FRACTION = 0.3, 0.1, 0.1
POWER_MARGIN = 2.0  # standard errors above the threshold, for a power of about 98%
UNDERSAMPLED_SIZE = 1.0  # a site is undersampled if a larger change could be missed at every pair
REWIRED_CHANGE_COUNT = 3  # changed couplings from which a site is reported as rewired

# Direct estimator.
GRADIENT_BLOCK_COUNT = 48  # time blocks over which the variance of the gradient is measured
PATH_LENGTH, MAX_PATH_ITERATIONS = 5, 150  # values of λ, and FISTA iterations for each
PATH_TOLERANCE = 0.3  # solver tolerance, as a fraction of the gradient's noise
MIN_EFFECTIVE_ROWS = 10  # with fewer weighted rows, the loss no longer describes the system
MIN_GROUP_BATCH = 10  # groups that may join the solver's active set in one round, at least
MAX_FLOAT64_CELLS = 200_000  # table size up to which double precision costs little

TRIGGER_ALPHA_FRACTION = 0.1  # shared by the delays and probabilities of all triggers
