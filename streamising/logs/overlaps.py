"""Files of one run that overlap in time: duplicate rows are skipped, and conflicts are rejected."""

from streamising.errors import InputError
from streamising.logs.options import STATE_SHAPES
from streamising.logs.ordering import RowOrder
from streamising.logs.row_parser import RowStatus
from streamising.logs.sql import fetch_row
from streamising.logs.staging import IS_USED, Stage


def reconcile_files(stage: Stage, site_names: list[str], order: RowOrder) -> None:
    has_end = "t_end IS NOT NULL" if stage.shape == "intervals" else "true"
    stage.database.execute(f"""
        CREATE VIEW reports AS SELECT staged.rowid AS row, {order.row_key} AS position,
            {order.file_key} AS rank, file, t, code, level,
            coalesce({stage.run_sql}, '') AS run, {has_end} AS has_end
        FROM staged JOIN state_map USING (site, state) WHERE {IS_USED};
        CREATE TABLE spans AS SELECT file, run, code, min(t) AS first, max(t) AS last,
            min(level) < max(level) AS varies
        FROM reports GROUP BY ALL;
        CREATE TABLE span_overlaps AS
        SELECT a.file, run, code, b.file AS other_file, b.first, b.last, b.varies
        FROM spans a JOIN spans b USING (run, code)
        WHERE a.file != b.file AND a.first <= b.last AND b.first <= a.last;
        CREATE TABLE shared AS FROM reports JOIN span_overlaps USING (file, run, code)
        WHERE t BETWEEN first AND last""")
    if not fetch_row(stage.database, "FROM shared"):
        return
    # A file with only on reports of a site, or only off reports, implies no state between them.
    differs = "varies AND abs(a.level - b.level) = 1" if stage.shape in STATE_SHAPES else "true"
    conflict_query = f"""WITH unmatched AS (
            FROM shared ANTI JOIN reports ON reports.file = other_file AND reports.run = shared.run
                AND reports.code = shared.code AND reports.t = shared.t
                AND reports.level = shared.level
        ), last_levels AS (
            SELECT file, run, code, t, arg_max(level, position) AS level FROM reports GROUP BY ALL
        )
        SELECT a.row, a.code, a.other_file FROM unmatched a ASOF JOIN last_levels b
        ON b.file = a.other_file AND b.run = a.run AND b.code = a.code AND a.t >= b.t
        WHERE a.t > a.first AND a.t < a.last AND {differs} ORDER BY a.row"""
    if conflict := fetch_row(stage.database, conflict_query):
        row, code, other_file = conflict
        raise InputError(
            f"{stage.locate_row(row)}: {stage.tables[other_file].name} covers the same time, but "
            f"has a different state for {site_names[code]!r}. If the files are separate "
            "recordings, pass --run-per-file."
        )
    # An export may have been made while an interval was open, or between two rows of equal time.
    is_duplicate = """rowid IN (
        SELECT row FROM (
            SELECT *, row_number() OVER (
                PARTITION BY file, run, code, t, level ORDER BY position) AS occurrence
            FROM (SELECT DISTINCT row, position, file, rank, run, code, t, level, has_end
                FROM shared)
        ) QUALIFY row_number() OVER (
            PARTITION BY run, code, t, level, occurrence ORDER BY has_end DESC, rank) > 1)"""
    stage.set_status(RowStatus.DUPLICATES, is_duplicate)
