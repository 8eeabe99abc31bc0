"""Budgets and thresholds of the arrows. Evidence is in nats."""

# Flips of a site that a fit reads, at least and at most twice that. Weaker effects do not matter.
FIT_FLIP_COUNT = 1 << 13
# Flips that the screen reads in a system that mostly behaves as an Ising model: of each site at
# least, and of all sites together. That bounds its share of the time.
MIN_SCREEN_FLIP_COUNT, SCREEN_BUDGET = 1 << 7, 1 << 16
# Events that the fits of one decision hold at most, which bounds their memory at about 300 MB.
MAX_EVENT_COUNT = 1 << 22

# A site is screened and fitted again when its flips have grown by a fraction. That is 1 up to the
# first number of flips and 7 from the second, which keeps all earlier fits cheaper than the last.
GROWTH_FLIP_COUNTS, GROWTHS = (32, 256), (1.0, 7.0)
# The fractions for a site that passes the Ising fit test, in a system whose pairs pass it too:
# before and after the screen has read as many flips as it ever will. With expiry it is the first.
ISING_GROWTHS = 15.0, 63.0
# After this part of its fraction, such a site is screened together with another that is due.
NEARLY_DUE_FRACTION = 0.5
# The fraction at a flush, for a site with and without a hazard model.
FLUSH_GROWTH, ISING_FLUSH_GROWTH = 0.02, 0.25
# The growth after which a site is screened again, before an edge that fits badly is confirmed.
MISFIT_GROWTH = 0.2
# Ratios are first read from the counters at this many flips, and then after a growth of the first
# fraction while an arrow is unconfirmed, or else of the second.
TABLE_FLIP_COUNT, OPEN_TABLE_GROWTH, FINAL_TABLE_GROWTH = 128, 0.6, 3.0

# Standard errors by which a site's dwell times must be regular, for it to have no Ising edges.
REGULAR_Z = 5.0
# The same follows if a clear trigger causes this fraction of a site's flips.
MIN_TRIGGERED_FRACTION = 0.1
# The z above which the two sites of a pair see different couplings.
ASYMMETRY_Z = 3.5
# The z below which one site's flips do not show the coupling at all, as with rare events.
MIN_DIRECTION_Z = 2.0

# The classes of trigger (source transition, sign, three octaves of delay) among which the code
# length of a window chooses. The empirical prior refunds that choice.
TRIGGER_CLASS_COUNT = 16

# An arrow is retracted below this fraction of its thresholds, so that one near them is stable.
RETRACTION_FRACTION = 0.75
# After this growth of its target's flips it needs the whole thresholds again, so that the status
# follows from the data, not from the time of an earlier fit.
RENEWAL_GROWTH = 0.25
# An arrow with less than this fraction of the evidence of an indirect path is not confirmed.
MAX_LEAK_FRACTION = 0.1
# A link and a path take equally long within this fraction of the link's range of delays.
DELAY_TOLERANCE = 1 / 3
# A kernel may continue before lag zero if its 5th percentile is below this fraction of its median,
# and the densities on both sides of zero are within this ratio.
MAX_START_FRACTION, MAX_DENSITY_RATIO = 1 / 3, 4.0
# An unconfirmed arrow with less than this fraction of its reverse's evidence is not a best guess.
MIN_REVERSE_FRACTION = 0.5
# The delay, as a fraction of a triggered source's mean cycle, beyond which it can be a marker.
MAX_PROMPT_DELAY = 0.01
# After a change, an edge's arrows stay confirmed until the target has this many new flips.
RELEARNING_FLIP_COUNT = 600

# Ties are counted among the latest events, between events at most this far apart in the log.
TIE_EVENT_COUNT, MAX_TIE_DISTANCE = 1 << 19, 16
# Two sites are simultaneous with this many ties, which are this fraction of the rarer one's flips.
MIN_TIE_COUNT, MIN_TIE_FRACTION = 12, 0.5
