"""Tuning constants of the pair screen and the change detector's kernel."""

import numpy as np

# Site count below which dispatching to threads costs more time than it saves.
MIN_SITES_FOR_THREADS = 400
# Events per call to the shards, which bounds the size of a message to a worker.
MAX_EVENTS_PER_CALL = 1 << 21
# Scores copied per step when tiles move, which bounds the temporary memory.
COPY_BATCH_SIZE = 1 << 20
# Events between resets of the time origin, which must be recent for single precision.
REBASE_INTERVAL = 4096
# Entries in the queue of row updates, at 24 bytes each. A rank must fit in 23 bits.
MAX_QUEUE_SIZE = 1 << 20
# Events between the stages of prefetching.
PREFETCH_DISTANCE = 4

# EWMA time scales, in flips of a site: of the detector's channels, and of its scan of all pairs.
SCALES, ALL_PAIRS_SCALE = np.array([40.0, 160.0, 640.0, 2560.0]), 160.0
# Minimum flips per site between scans of all pairs, each of which costs O(n²).
ALL_PAIRS_INTERVAL = 16
# Added to a score's variance, so that its z is finite while a site has few flips.
MIN_VARIANCE = 4.0
# Variance of a flip count relative to Poisson's, which is exceeded because the rate varies.
COUNT_OVERDISPERSION = 1.6
