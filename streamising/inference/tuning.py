"""Thresholds and budgets of covariate selection and of the edge tests."""

LARGE_SITE_COUNT = 300  # above it, per-site work is deferred where that costs little accuracy

# Site models. A fit is stale after this turnover, as a fraction of the site's flips: sooner if it
# has a count table, later if refitting must read the log.
STALE_FRACTION_WITH_TABLE, STALE_FRACTION_WITHOUT_TABLE = 0.08, 0.4
# Links are compared again after this turnover. In a small system, a site with a count table is also
# compared when the turnover doubles, until it has passed the fit test at full power.
LINK_COMPARISON_GROWTH = 7
REGIME_FLIP_COUNT = 1 << 13  # flips that suffice to fit the current regime
FIELD_TEST_FLIP_COUNT = 1 << 9  # flips that reveal a lack of fit that matters, or the rate link
TABLE_BATCH_SIZE = 512  # count tables per kernel call, which bounds the memory
MAX_CYCLE_RECOUNT_EVENTS = 1 << 21  # events read to recount the cycles of a changed pair

# Pair screen. Scores decay at these rates per retained length of events added and expired.
DECAY_RATE_BY_GROWTH, DECAY_RATE_BY_EXPIRY = 0.5, 1.5
CHEAP_RESCORE_COST = 3e7  # multiplications up to which rescoring is too cheap to defer
# Unscreened flips of one site that force a rescore: at a flush, and at any decision.
FLUSH_RESCORE_FLIPS, DECISION_RESCORE_FLIPS = 16, 128
SWEEP_GROWTH_FRACTION = 0.1  # of new events between blockwise sweeps, however often one flushes
ROW_SCORE_BATCH_SIZE = 1 << 20  # scores read at a time, which bounds the memory

# Selection.
REMOVAL_Z = 2.5  # an unconfirmed covariate below this z is removed
MAX_SWEEP_COUNT, PROPOSALS_PER_SITE = 4, 4  # bound the pair tests of one decision
MIN_ACCEPTED_FRACTION = 0.2  # a long sweep that accepts fewer of its proposals is the last
# A weaker covariate hardly moves the other couplings, so it waits until it could be confirmed.
MIN_TENTATIVE_COUPLING = 0.08
SCREEN_Z_SLACK = 0.8  # the screen's z is approximate and unprojected, so it may be this much lower
MAX_NULL_PROPOSALS = 150  # expected false proposals (or one per eight sites), as tests are costly
PILOT_TEST_COUNT = 400  # the first pair tests of a large system, which show whether the model fits
LARGE_PRUNING_ROUNDS = 2  # each round recounts, which in a large system costs more than it gains
MATURE_FLIPS_PER_SITE = 300  # beyond it, an undiscovered edge is weak and can wait for more data

# Pair tests.
PAIR_TEST_FLIP_COUNT = 1 << 15  # flips per site that detect the weakest edge of interest
SEGMENTS_PER_JOB, INTERVALS_PER_JOB = 1 << 14, 1 << 17  # work that justifies a thread, by pass
TIED_FLIPS_SHARPNESS = 1e-3  # weights all cells equally, as a tied flip may be in the wrong cell
MAX_LACK_OF_FIT_Z, FIT_TEST_FLIP_COUNT = 3.0, 140  # the fit test, and the flips that give it power
# Where both sites fit the model, the robustness checks may be this far below the threshold.
STRATIFIED_Z_SLACK, BLOCK_Z_SLACK = 0.9, 1.4
PERIOD_Z_FRACTION = 0.6  # of the threshold, for the z over periods: influence may be intermittent
MIN_DRIFT_LIMIT = 0.3  # the drift is clipped to this or the coupling, as a Newton step overshoots
MIN_SEASONALITY_CHECK_Z = 2.0  # below it, a pair is rejected without the check

# Confirmation and retraction.
MAX_PUBLISHED_WIDTH = 1.0  # a field is first published when its interval is this narrow
CLEARANCE_Z = 2.0  # standard errors by which a coupling must exceed min_coupling
# The fitted edge absorbs part of each common neighbour's effect, so the bias is underestimated. The
# factor is keyed by fits_model: pairs that fit get slack in the other robustness checks.
BIAS_FACTORS = {True: 4.0, False: 1.5}
WINDOW_RETRACTION_Z = 2.3  # below it, an edge's evidence has left the window
# Until an edge whose evidence was dropped regains this information, only a contradiction ends it.
MIN_RELEARNED_INFORMATION = 400.0
RETRACTION_PENALTY_Z = 1.0  # hysteresis: added to a pair's threshold per retraction, twice at most
CLEAR_NEIGHBOUR_Z = 5.0  # a covariate that was selected by chance stays below it

# Confounding bias. The prior: the number of weak common neighbours, and their mean square z.
CONFOUNDER_COUNT, CONFOUNDER_SQUARED_Z = 8.0, 6.0
MIN_CONFOUNDER_ODDS = 0.042  # the posterior odds below which a partner of a large system is skipped
MAX_BIAS_ERROR = 0.25  # a site with a larger standard error flips too rarely to confound

# Measurement error.
NOISE_TEST_FLIP_COUNT = 1 << 14  # flips per site that suffice for the test
MAX_LAG_SAMPLE_COUNT = 1 << 18  # states sampled for the lagged covariances, which bounds the memory
# The prior log odds of an error: for it if the edge is suspect, and otherwise against it.
ERROR_LOG_ODDS = 2.5
ERROR_HYSTERESIS = 2.0  # further log evidence that retracts a confirmed edge
MAX_TESTED_STRENGTH = 0.8  # of the geometric mean of the other two edges
MAX_NOISE_COUPLING = 1.5  # induced by one wrong reading in six, in units of the indirect coupling
WEAKEST_MARGIN_Z = 2.5  # an edge within this many standard errors of the weakest may be weaker
# An error's other links are predicted linearly, which holds down to this fraction of the edge's z.
MIN_SIGNAL_FRACTION = 0.5
# The alternatives that are averaged. The prediction assumes one imperfect site and exact rates, so
# only a fraction of it appears. Glitches cause a fraction of the reading's flips.
ERROR_EFFECT_FRACTIONS, GLITCH_FLIP_FRACTIONS = (0.5, 0.8), (0.1, 0.3, 0.7)
MAX_UNRELIABILITY, MAX_TRUE_CORRELATION = 0.9, 0.95  # keep the rates of the glitch filter finite

# Duplicates.
DUPLICATE_COUPLING = 1.0  # duplicates have a far stronger coupling, so weaker pairs are not tested
DUPLICATE_TEST_FLIP_COUNT = 1 << 9  # flips per site that suffice for the test
# The number and the fraction of disagreements that the other site must end by following. In an
# Ising model, however strong the coupling, the first site flips back about as often.
MIN_FOLLOWED_COUNT, MIN_FOLLOWED_FRACTION = 24, 0.9
MAX_DISAGREEMENT_FRACTION = 0.05  # time in disagreement, over the time in the pair's rarer state

# The values of a tag are tested on this many flips, and again after a growth by this fraction.
TAG_TEST_FLIP_COUNT, TAG_TEST_GROWTH = 1 << 16, 0.3
# Changes that may leave two values on, per change of value, as after a lost report.
MAX_TAG_OVERLAP_FRACTION = 0.01
# Two transitions that differ in at most this many events fail Vuong's test, which needs z² >= 4.
MAX_SUCCESSOR_EXCEPTIONS = 4
