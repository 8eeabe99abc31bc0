"""Tuning constants of the hazard model. Costs, scores and evidence are in nats."""

# Events of each rate class that the screen reads before each flip, which bounds its work.
SCREEN_DEPTH = 64
# Source transitions that one pass of the screen proposes as excitatory, for one transition.
MAX_PROPOSALS = 12
# The score of a proposal, above the log of the number of sources. Chance often reaches it.
MIN_SCREEN_SCORE = 3.5
# The score, above the log of the number of sites, that chance rarely reaches. It starts a fit.
SIGNIFICANT_SCREEN_SCORE = 11.0

# A source's transition has no effect once this many more have followed it, which bounds the pairs.
MAX_PENDING_EVENTS = 8
# A lag is compared with lags up to this many times longer. Slower variation is background.
FLANK_FACTOR = 8
# The finest resolution of a lag, as a fraction of the target's mean dwell time.
LAG_RESOLUTION = 1e-7
# The steps of the dwell-time hazard. All longer dwell times share one more.
MAX_DWELL_STEPS = 16

# The flips of one transition that share a stratum factor.
STRATUM_SIZE = 6
# The flips of the whole feed between two measurements of its activity.
ACTIVITY_STEP = 16
# Shapes, in flips, of the gamma priors with mean 1 on a stratum factor and on a modifier.
STRATUM_PRIOR, MODIFIER_PRIOR = 1.0, 0.5
# The flips expected in a range of dwell times that has none, so that its hazard is not zero.
MIN_DWELL_FLIPS = 0.1

# Code lengths: of a kernel's step; of a further source; and of a modifier with two levels, which
# equals that of a kernel with one step.
STEP_COST, SOURCE_COST, MODIFIER_COST = 3.0, 2.0, 6.0
# EM stops after this many iterations, or when one gains less than the tolerance.
MAX_ITERATIONS, TOLERANCE = 12, 0.5
# The gain for each flip that further iterations alone can give. A substitution must gain more.
CONVERGENCE_ERROR = 1e-3

# How much higher a new kernel must be than the others, to gain from flips that they explain.
OVERLAP_FACTOR = 16.0
# The fraction of the flips that the background must explain for a facilitation to be tried.
MIN_BACKGROUND_FRACTION = 0.8
# A source is compared with substitutes that recover at least this fraction of its gain.
MIN_SUBSTITUTE_FRACTION = 1 / 3
# The source's cycles by which a control window is shifted. Jitter that the target inherits has
# accumulated by then, while two sites on one clock are still in step.
SHIFT_CYCLES = 4
# The z of the lead over the best substitute, by the variance of its terms.
MIN_LEAD_Z = 2.5
# The prior log odds of a source without a trigger of its own, used only for the best guess.
ROOT_LOG_ODDS = 3.0
# The fraction of a transition's flips that a kernel must explain to be searched for a second peak.
MIN_PEAK_FRACTION = 0.1
# Flips that a kernel must cause to be reported. Any two lags can be close by chance.
MIN_CAUSED_COUNT = 2.5
# A kernel that raises the rate by less than this, on average, may only imitate a state effect.
SHARP_LOG_RATIO = 3.0
# A site whose mean cycle has fewer ticks than this is polled too slowly for its delays to show.
MIN_CYCLE_TICKS = 30
