"""Tuning constants of the event log."""

# Events. A shorter expired prefix is not worth moving the retained events for.
MIN_COMPACTION_EVENTS = 1 << 16
# Events. A longer log has its pages prefaulted and, if none expired, its whole budget allocated.
LARGE_LOG_EVENTS = 1 << 19
# Events. The upper bound on the lookahead past the write position that triggers prefaulting.
MAX_PREFAULT_EVENTS = 1 << 20
# 64-bit words of the bitmap that merges positions. 64 × 64 words stay in the processor's cache.
BITMAP_WORDS = 1 << 12
# The grid of active time has at most this many points, which bounds its cost.
ACTIVE_TIME_GRID_POINTS = 4096
# One grid step is clipped to about 1 / this of the total time, which removes long feed gaps.
ACTIVE_TIME_CLIP_DIVISOR = 50
# In a full log, a site's quota is this multiple of the mean event count of the other sites.
SITE_QUOTA_FACTOR = 4
# Fractions of the event budget. An eviction of the events above the quotas reads the whole log, so
# it waits until it can free the first. It leaves at most the second unused.
MIN_EVICTION_FRACTION, MAX_EVICTION_FRACTION = 1 / 8, 1 / 4
# Events of the sites in one batch of per-site fits, which bounds the memory.
MAX_BATCH_EVENTS = 1 << 21
# Fits go to a cluster if they read this many events, and this multiple of the history that is sent.
MIN_REMOTE_EVENTS, MIN_REMOTE_READS = 1 << 18, 0.5
