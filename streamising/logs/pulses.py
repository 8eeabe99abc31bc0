"""The default pulse length (hold) for point events."""

import math

from streamising.logs.sql import fetch_row
from streamising.logs.staging import IS_USED, Stage
from streamising.logs.tuning import (
    HOLD_SAMPLE_ROW_COUNT,
    MAX_HOLD_GAP_FRACTION,
    MERGED_PULSE_FRACTION,
    MIN_HOLD_TICK_COUNT,
)


def choose_hold(stage: Stage, has_intervals: bool) -> float:
    """Return one clock tick if ``has_intervals``, or else a length that merges almost no events.

    The hold does not limit the delays that are found, but a site cannot turn on during its pulse.
    """
    sample = f"""(SELECT *, {stage.run_sql} AS run_label FROM staged WHERE {IS_USED}
        LIMIT {HOLD_SAMPLE_ROW_COUNT})"""
    ends = f"UNION ALL SELECT t_end FROM {sample}" * has_intervals
    all_gaps = _select_gaps(f"(SELECT t FROM {sample} {ends})", "")
    [tick] = fetch_row(stage.database, f"SELECT min(gap) FROM {all_gaps}")
    if tick is None:
        return 1.0
    if has_intervals:
        return float(f"{tick:.3g}")
    site_gaps = _select_gaps(sample, "PARTITION BY run_label, site")
    query = f"SELECT quantile_disc(gap, {MERGED_PULSE_FRACTION}), median(gap) FROM {site_gaps}"
    short_gap, median_gap = fetch_row(stage.database, query)
    if median_gap is None:
        return float(f"{tick:.3g}")
    hold = _round_down(min(0.999 * short_gap, MAX_HOLD_GAP_FRACTION * median_gap))
    # Half a tick outlasts rounding error, and ends before the site's next event.
    return hold if hold >= MIN_HOLD_TICK_COUNT * tick else float(f"{tick / 2:.3g}")


def _select_gaps(table: str, partition: str) -> str:
    """Return SQL for the gaps between successive times, except those due to rounding error."""
    return f"""(SELECT t - lag(t) OVER ({partition} ORDER BY t) AS gap FROM {table}
        QUALIFY gap > abs(t) * 4e-15)"""


def _round_down(length: float) -> float:
    """Round down to two significant digits, so that the printed value can be passed to --hold."""
    step = 10.0 ** (math.floor(math.log10(length)) - 1)
    return float(f"{math.floor(length / step) * step:.2g}")
