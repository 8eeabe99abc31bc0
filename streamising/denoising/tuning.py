"""Tuning constants of the denoising package. Evidence is a natural log of a likelihood ratio."""

# Stochastic EM.
PILOT_STEP_COUNT = 24  # steps from each initial point, and to try Metropolis rates
PILOT_REPORTS_PER_SITE = 1500  # those steps use only the start of a longer log
STAGE_STEP_COUNTS = 20, 10, 40  # steps from the best pilot run; each stage ends with pruning
# Plain EM converges slowly along the ridge where more noise and stronger couplings fit equally
# well. The step limit is in units of a coupling, a field or a log rate.
MOMENTUM, MAX_MOMENTUM_STEP = 0.75, 0.3
# Initial (onset, recovery, clock), relative to the site's mean flip rate and its observed clock.
# Slow glitches with a fast clock, and the reverse, can each be a local maximum.
INITIAL_RATE_FACTORS = (0.1, 2.0, 1.0), (0.35, 20.0, 0.3)
DYNAMICS_DRAW_COUNT = 4  # draws on which Glauber and Metropolis rates are compared
MAX_ERROR_ODDS = 0.5  # onset / recovery: a sensor is correct most of the time
MIN_FLIP_COUNT = 50  # flips that a site needs for its error rates to be fitted
MIN_EDGE_Z, MIN_COUPLING = 5.0, 0.05  # an edge below either is pruned as induced by noise
PRIOR_EVENT_COUNTS = 4.0, 8.0  # onsets and recoveries: weight of the prior that sensors are similar

# Sampler.
MAX_DENSE_TABLE_DEGREE = 12  # neighbours up to which rates are tabulated by configuration
BATCH_EVENT_COUNT = 100_000  # events that one thread processes per call

# Evidence that a sensor is noisy.
MIN_EVIDENCE, MIN_NEIGHBOUR_EVIDENCE = 6.0, 1.0  # both are required before readings are corrected
MIN_EVIDENCE_TO_KEEP_RATES = -5.0  # below this, the log overrides a supplied model's error rates
EVIDENCE_DRAW_COUNT, EVIDENCE_BURN_IN_SWEEPS = 3, 3  # sweeps averaged, and discarded before those
CLAMP_GROUP_COUNT = 8  # groups of sites that are clamped together, to limit the number of sweeps

# Correction.
BURN_IN_SWEEPS, SMOOTHING_SWEEPS = 10, 80  # sweeps discarded under a supplied model, and averaged
MIN_ERROR_PROBABILITY = 0.55  # to correct a reading; a near tie gains nothing and may lose an event
PHASE_WEIGHTS = 4, 5, 1  # shares of the progress bar: learning the graph, the fit, and smoothing

# Goodness of fit. On a long log every small misfit is significant, so each test tolerates a fixed
# effect size in addition to sampling error.
KS_TOLERANCE, KS_CRITICAL_VALUE = 0.04, 1.8  # Kolmogorov-Smirnov distance; the second is per 1/√n
BLOCK_LENGTHS = 4, 16, 64  # dwell times per block, in the test for overdispersion
# Tolerated excess of chi-square: per degree of freedom, in standard deviations, and for few blocks.
DISPERSION_TOLERANCE, DISPERSION_Z, DISPERSION_OFFSET = 0.15, 3.5, 8.0
MAX_ASYMMETRY, MAX_ASYMMETRY_Z = 0.5, 4.0  # between an edge's ends: fraction of its coupling, and z

# Numerical limits.
MIN_RATE, MAX_LOG_ODDS = 1e-100, 200.0  # keep divisions and exponentials finite
MAX_TOTAL_FIELD = 100.0  # |h| + Σ|A|; keeps odds, and products of a few rates, in float range
BELIEF_EPSILON = 1e-9  # distance of a belief from 0 and 1, since certainty could never be revised
BELIEF_ITERATION_COUNT = 4  # passes over all sites, to initialise or extrapolate beliefs
