"""The time order of the staged rows, and the hour that repeats when daylight saving time ends."""

from dataclasses import dataclass

import duckdb

from streamising.errors import InputError
from streamising.logs.sql import fetch_column, fetch_row, fetch_rows, quote
from streamising.logs.staging import IS_USED, Stage
from streamising.logs.tuning import MAX_JITTER_SECONDS

_HOUR = 3600
_HOUR_START = f"floor(t / {_HOUR}) * {_HOUR}"
# In nearly every country, daylight saving time ends early on a Sunday in one of these months.
_MAY_REPEAT = """dayofweek(to_timestamp(hour)) = 0 AND hour(to_timestamp(hour)) < 4
    AND month(to_timestamp(hour)) IN (3, 4, 9, 10, 11)"""


@dataclass(frozen=True)
class RowOrder:
    backward_step_count: int  # rows with an earlier time than the previous row of the same run
    max_backward_step: float
    run_segment_count: int  # maximal sequences of consecutive rows of one run
    file_key: str  # SQL sort key for equal times in different files: the earlier file is first
    row_key: str  # SQL sort key for equal times in one file: the order of occurrence


def analyze_order(stage: Stage) -> RowOrder:
    is_new_run = "run IS DISTINCT FROM lag(run) OVER ()" if stage.has_runs else "false"
    query = f"""
        SELECT file, count_if(step < 0 AND NOT new_run), count_if(step > 0 AND NOT new_run),
            count_if(new_run), min(CASE WHEN new_run THEN 0 ELSE step END), min(t)
        FROM (
            SELECT file, t, coalesce(t - lag(t) OVER (), 0) AS step, {is_new_run} AS new_run
            FROM staged WHERE {IS_USED}
        ) GROUP BY file"""
    file_statistics = fetch_rows(stage.database, query)
    files, backward_counts, _, run_counts, min_steps, starts = zip(*file_statistics, strict=True)
    files_by_start = [file for _, file in sorted(zip(starts, files, strict=True))]
    file_key, row_key = f"list_position({files_by_start}, file)", "staged.rowid"
    descending = [file for file, back, forward, *_ in file_statistics if back > 4 * forward + 1]
    if descending:
        row_key = f"CASE WHEN file IN {descending} THEN -{row_key} ELSE {row_key} END"
    segment_count = max(1, sum(run_counts))
    return RowOrder(sum(backward_counts), -min(min_steps), segment_count, file_key, row_key)


@dataclass(frozen=True)
class RepeatedHours:
    hour_count: int = 0
    ambiguous_row_count: int = 0  # rows in a repeated hour that could be in either occurrence


def convert_local_times(stage: Stage, order: RowOrder) -> RepeatedHours:
    """Convert local times to UTC. Without a time zone, only unfold the repeated hours."""
    database, zone = stage.database, stage.options.timezone
    if not (zone or order.backward_step_count):
        return RepeatedHours()
    is_repeated = _MAY_REPEAT
    if zone:
        _validate_zone(stage, zone)
        is_repeated = f"{_to_utc('hour', zone)} - {_to_utc('hour - 1', zone)} > {_HOUR}"
    has_ends = stage.shape == "intervals" and not stage.has_durations
    end_hours = f"UNION SELECT {_HOUR_START} FROM (SELECT t_end AS t FROM staged WHERE {IS_USED})"
    query = f"""SELECT hour FROM (
            SELECT DISTINCT {_HOUR_START} AS hour FROM staged WHERE {IS_USED} {end_hours * has_ends}
        ) WHERE {is_repeated}"""
    hours = fetch_column(database, query)
    is_ordered = bool(hours) and _store_second_occurrences(stage, order, hours)
    is_second = "rowid IN (SELECT row FROM second_occurrences)" if is_ordered else "false"
    if not zone:
        query = f"SELECT DISTINCT {_HOUR_START} FROM staged WHERE {is_second}"
        if not (hours := fetch_column(database, query)):
            return RepeatedHours()

    def convert_time(time: str, is_second: str) -> str:
        conditions = [f"{time} >= {hour} AND {time} < {hour + _HOUR}" for hour in hours]
        inside = " OR ".join(conditions) or "false"
        if zone:  # DuckDB resolves a repeated time to its second occurrence
            return f"{_to_utc(time, zone)} - {_HOUR} * (({inside}) AND NOT ({is_second}))::INT"
        earlier_changes = " + ".join(f"({time} >= {hour + _HOUR})::INT" for hour in hours)
        return f"{time} + {_HOUR} * ({earlier_changes} + (({inside}) AND ({is_second}))::INT)"

    ambiguous_count = 0
    if hours and not is_ordered:
        query = f"SELECT count(*) FROM staged WHERE {IS_USED} AND {_HOUR_START} IN {hours}"
        [ambiguous_count] = fetch_row(database, query)
    set_end = f", t_end = {convert_time('t_end', f'{is_second} OR t_end < t')}" * has_ends
    stage.update_rows(f"t = {convert_time('t', is_second)}{set_end} WHERE {IS_USED}")
    return RepeatedHours(len(hours), ambiguous_count)


def _store_second_occurrences(stage: Stage, order: RowOrder, hours: list[float]) -> bool:
    """Store the rows that follow a backward step within one of ``hours``.

    Return False if neither each file nor each site's rows are sorted (up to jitter) elsewhere.
    """
    for partition in (f"file, {stage.run_sql}", f"file, {stage.run_sql}, site"):
        stage.database.execute(f"""
            CREATE OR REPLACE TABLE steps AS FROM (
                SELECT rowid AS row, {order.row_key} AS position, hash({partition}) AS sequence,
                    {_HOUR_START} AS hour, lag(t) OVER earlier - t AS backward_step,
                    hour IN {hours} AND coalesce(lag(t) OVER earlier, t) < hour + {_HOUR} AS inside
                FROM staged WHERE {IS_USED}
                WINDOW earlier AS (PARTITION BY {partition} ORDER BY {order.row_key})
            ) WHERE inside OR backward_step > 0""")
        query = "SELECT coalesce(max(backward_step), 0) FROM steps WHERE NOT inside"
        [jitter] = fetch_row(stage.database, query)
        if jitter <= MAX_JITTER_SECONDS:
            min_step = 0 if stage.options.timezone and not jitter else MAX_JITTER_SECONDS
            stage.database.execute(f"""
                CREATE OR REPLACE TABLE second_occurrences AS SELECT row FROM steps WHERE inside
                QUALIFY bool_or(backward_step > {min_step})
                    OVER (PARTITION BY sequence, hour ORDER BY position)
                AND count_if(backward_step > {min_step}) OVER (PARTITION BY sequence, hour) = 1""")
            return True
    return False


def _to_utc(time: str, zone: str) -> str:
    timestamp = f"make_timestamp(round(({time}) * 1e6)::BIGINT)"
    return f"epoch_us(timezone({quote(zone)}, {timestamp})) / 1e6"


def _validate_zone(stage: Stage, zone: str) -> None:
    try:
        fetch_row(stage.database, f"SELECT {_to_utc('0', zone)}")
    except duckdb.Error:
        advice = "Pass --timezone an IANA name such as Europe/Berlin."
        raise InputError(f"The time zone {zone!r} is unknown. {advice}") from None
