"""Thresholds and budgets of the log reader."""

DEFAULT_MEMORY_MB = 512  # DuckDB's memory limit; the rest spills to disk
MEMORY_MB_PER_THREAD = 128  # each DuckDB thread holds buffers that cannot spill
MAX_IDLE_DATABASE_BYTES = 2**24  # an instance that holds more is closed, and not reused
PREFETCH_BATCH_COUNT = 4  # batches that are read while the caller processes earlier ones
MAX_SITE_COUNT = 500_000  # more suggests that --site names a column of times or values
MAX_VALUES_PER_SITE = 256  # distinct values that are examined; an analog site may have millions
MAX_STRAY_FRACTION = 0.1  # stray rows of a binary site, relative to the rows of its rarer state
CHANGE_TABLE_BLANK_FRACTION = 1 / 3  # of values followed by a blank; above it, blanks are no change
MAX_JITTER_SECONDS = 300  # loggers reorder rows by this much; a clock change steps back further
MERGED_PULSE_FRACTION = 0.001  # of point events, which the default hold may merge
MAX_HOLD_GAP_FRACTION = 0.01  # of the median gap between a site's events, which bounds the hold
HOLD_SAMPLE_ROW_COUNT = 2_000_000  # quantiles are computed in memory, and are stable by this size
MIN_HOLD_TICK_COUNT = 100  # a shorter hold obscures the tick, so half a tick is used instead

SAMPLE_ROW_COUNT = 1000  # rows from which the kinds of columns are judged
SAMPLE_CELL_COUNT = 200_000  # bounds those rows in a table with many columns
MIN_ROWS_PER_VALUE = 2  # on average; the values of a tag or a key recur, unlike measurements
MIN_SIGNAL_ROW_COUNT = 4  # with fewer rows, a site may keep one state by chance
MAX_SMALL_TABLE_ROW_COUNT = 16  # in so few rows, no site may repeat or flip, by chance
DOMINANT_FRACTION = 0.9  # "nearly all" of the rows of a sample
MAX_QUALITY_CODES = 8  # a column named "quality" with more values holds a measurement
MAX_KEY_CANDIDATES = 8  # unused columns that are tested for being a site or run column
KEY_SAMPLE_ROW_COUNT = 100_000  # the earliest rows, on which those columns are tested
MIN_KEY_OVERLAP = 1.25  # the total time span of a key's groups, relative to that of their union

MAX_LINE_BYTES = 2_000_000  # DuckDB's limit
MAX_SECTION_COUNT = 100  # different headers in one file
MAX_NESTED_JSON_BYTES = 2**28  # such a document is decoded whole, into about ten times its size
MAX_EXPANSION = 250  # logs compress 5 to 100 times; only nearly identical rows compress more
MIN_EXPANSION_LIMIT_BYTES = 2**27  # any compressed file may expand to this size
