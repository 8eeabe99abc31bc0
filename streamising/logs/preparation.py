"""The analysis of a whole log that must finish before its first batch can be emitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from streamising.errors import InputError, LimitError
from streamising.logs.blanks import resolve_blanks
from streamising.logs.catalog_checks import validate_catalog
from streamising.logs.columns import Columns
from streamising.logs.contents import Contents
from streamising.logs.key_columns import assign_key_column
from streamising.logs.options import INTERVAL_SHAPES, STATE_SHAPES, ReadingOptions, Shape
from streamising.logs.ordering import RepeatedHours, RowOrder, analyze_order, convert_local_times
from streamising.logs.overlaps import reconcile_files
from streamising.logs.pulses import choose_hold
from streamising.logs.quality import find_bad_qualities
from streamising.logs.row_parser import KEY_SEPARATOR, RowStatus
from streamising.logs.site_catalog import SiteCatalog, build_site_catalog, store_state_map
from streamising.logs.sql import create_table, fetch_row, fetch_rows, quote_list
from streamising.logs.staging import IS_USED, Stage
from streamising.logs.table import ShortRowError, Table
from streamising.logs.toggles import resolve_initial_states
from streamising.logs.workspace import Workspace
from streamising.parsing.time_units import MIN_EPOCH_SECONDS, SECONDS_PER_UNIT, infer_epoch_unit

_HOUR, _DAY = SECONDS_PER_UNIT["h"], SECONDS_PER_UNIT["d"]


@dataclass(frozen=True)
class PreparedLog:
    stage: Stage
    catalog: SiteCatalog
    order: RowOrder
    runs: list[str]  # raw labels in order of appearance; the table "runs" holds their indices
    initial_states: list[list[float]] | None  # by run and site, if known or assumed
    contents: Contents


def prepare_log(
    workspace: Workspace,
    tables: Sequence[Table],
    columns: Columns,
    options: ReadingOptions,
    skipped_sheets: list[str],
) -> PreparedLog:
    while True:
        stage = _stage_rows(workspace, tables, options)
        order, repeated_hours = _normalize_times(stage)
        bad_quality_count = _apply_qualities(stage) if stage.has_quality else 0
        if not assign_key_column(stage, columns, is_sorted=not order.backward_step_count):
            break
        stage.drop_rows()
    blank_off_count = resolve_blanks(stage) if stage.shape in STATE_SHAPES else 0
    catalog = build_site_catalog(stage)
    validate_catalog(stage, catalog)
    store_state_map(stage, catalog)
    if len(tables) > 1 and not options.run_per_file:
        reconcile_files(stage, catalog.names, order)
    shape = _resolve_shape(stage, catalog)
    runs, span = _index_runs(stage)
    hold, interval_notes = _resolve_hold(stage, shape)
    is_off_by_default = shape in INTERVAL_SHAPES or catalog.is_alarm_journal
    starts_off = options.initial == "off" or (options.initial is None and is_off_by_default)
    initial_states = [[0.0] * len(catalog.names)] * len(runs) if starts_off else None
    if shape == "toggles":
        labels = [run.split(KEY_SEPARATOR)[-1] for run in runs]
        initial_states = resolve_initial_states(workspace, options, catalog.names, labels)
    unused = {status.name.lower(): count for status, count in stage.count_statuses().items()}
    del unused["used"]
    rejected_count = sum(table.rejected_row_count for table in tables)
    unused["unreadable_rows"] += rejected_count
    unused |= {reason: catalog.counts[reason] for reason in ("not_binary", "other_values")}
    time_format, header = stage.time_format, tables[0].header
    is_epoch = time_format.kind == "numbers" and all(infer_epoch_unit(time) == "s" for time in span)
    has_dates = is_epoch or time_format.has_dates
    has_zone = time_format.kind == "dates with a zone" or (has_dates and bool(options.timezone))
    has_initial_states = options.initial_states is not None or starts_off
    contents = Contents(
        shape=shape,
        columns={
            role: [header[index].strip() for index in indices]
            for role, indices in tables[0].layout.indices.items()
        },
        unused_columns=tables[0].list_unused_columns(),
        skipped_sheets=skipped_sheets,
        sites=catalog.names,
        runs=len(runs),
        rows=stage.row_offsets[-1] + rejected_count,
        unused=unused | {"merged": 0},
        notes={
            "lines_above_header": sum(table.lines_above_header for table in tables),
            "comment_lines": sum(table.comment_line_count for table in tables),
            "bad_quality": bad_quality_count,
            "blanks_as_off": blank_off_count,
            "tag_reports": 0,
            "out_of_order": order.backward_step_count,
            "stray_values": catalog.counts["stray_values"],
            **interval_notes,
            "repeated_hours": repeated_hours.hour_count,
            "ambiguous_times": repeated_hours.ambiguous_row_count,
        },
        span=(_to_datetime(span[0]), _to_datetime(span[1])) if has_dates else span,
        in_utc=is_epoch or has_zone,
        time_unit=time_format.unit,
        hold=hold,
        starts_off=starts_off and options.initial_states is None,
        has_signs=catalog.has_polarity and (shape != "toggles" or has_initial_states),
        tags={name: [catalog.names[k] for k in codes] for name, codes in catalog.tags.items()},
        left_out=catalog.non_binary_values,
        taken_for_on=catalog.inferred_on_values,
        strays=catalog.stray_values,
    )
    return PreparedLog(stage, catalog, order, runs, initial_states, contents)


def _stage_rows(workspace: Workspace, tables: Sequence[Table], options: ReadingOptions) -> Stage:
    try:
        stage = Stage(workspace.database, tables, options)
    except ShortRowError:
        for table in tables:
            table.allow_short_rows()
        stage = Stage(workspace.database, tables, options)
    stage.validate_rows()
    return stage


def _normalize_times(stage: Stage) -> tuple[RowOrder, RepeatedHours]:
    order, repeated_hours, kind = analyze_order(stage), RepeatedHours(), stage.time_format.kind
    if stage.options.time_unit and not stage.time_format.unit:
        raise InputError(f"{stage.name}: The times are {kind}, not numbers. Remove --time-unit.")
    if all(parser.shares_date_column for parser in stage.parsers):
        # An end up to an hour before the start may be in a repeated hour, or a data error.
        stage.update_rows(f"t_end = t_end + {_DAY} WHERE t_end < t - {_HOUR}")
    if kind == "dates without a zone":
        repeated_hours = convert_local_times(stage, order)
        if repeated_hours.hour_count or stage.options.timezone:
            order = analyze_order(stage)
    if kind == "times of day" and order.max_backward_step > _DAY / 2:
        raise InputError(
            f"{stage.name}: The times have no date, and seem to pass midnight. Add the date "
            "column, as in --time date,time."
        )
    if stage.shape == "intervals":
        if stage.has_durations:
            stage.update_rows(f"t_end = {build_time_sum('t', 't_end')}")
        stage.set_status(RowStatus.END_BEFORE_START, "t_end < t")
        stage.validate_rows()
    return order, repeated_hours


def build_time_sum(time: str, length: str) -> str:
    """Return SQL for ``time + length``, rounded so that 0.1 + 0.2 equals 0.3."""
    total = f"({time} + {length})"
    rounded = f"round({total}, (15 - floor(log10(abs({total}) + 1e-290)))::INT - 1)"
    # greatest() ignores NULL, but a NULL length must give NULL.
    return f"CASE WHEN {length} > 0 THEN greatest({rounded}, {time}) ELSE {total} END"


def _apply_qualities(stage: Stage) -> int:
    """Make the state unknown in rows of bad quality. Return their number."""
    query = f"SELECT quality, count(*) FROM staged WHERE {IS_USED} GROUP BY 1"
    counts = dict(fetch_rows(stage.database, query))
    bad_qualities = find_bad_qualities(counts)
    bad_count = sum(counts[quality] for quality in bad_qualities)
    if 2 * bad_count > sum(counts.values()):
        raise InputError(
            f"{stage.name}: Most rows have a bad quality, such as {bad_qualities[0]!r}. To use "
            'their states anyway, pass --quality "".'
        )
    if bad_qualities:
        stage.update_rows(f"state = 'unknown' WHERE quality IN {quote_list(bad_qualities)}")
    return int(bad_count)


def _resolve_shape(stage: Stage, catalog: SiteCatalog) -> Shape:
    if not stage.options.hold or stage.shape in INTERVAL_SHAPES:
        return stage.shape
    if stage.shape == "reports" and all(state == 1 for _, state in catalog.state_map.values()):
        return "events"
    raise InputError(
        f"{stage.name} records when its sites turn off, so --hold has no effect. Remove it, or "
        "pass --events to read rows as point events, with --where to select the rows."
    )


def _index_runs(stage: Stage) -> tuple[list[str], tuple[float, float]]:
    """Create the table "runs". Return the run labels, and the first and last time of the log."""
    end = "greatest(t, t_end)" if stage.shape == "intervals" else "t"
    query = f"""SELECT coalesce({stage.run_sql}, ''), min(t), max({end}) FROM staged
        WHERE {IS_USED} GROUP BY 1 ORDER BY min(rowid)"""
    runs, starts, ends = zip(*fetch_rows(stage.database, query), strict=True)
    create_table(stage.database, "runs", run=runs, number=range(len(runs)))
    kind, unit = stage.time_format.kind, stage.time_format.unit
    table = stage.tables[0]
    header_units = map(table.get_unit, table.layout.indices.get("time", ()))
    is_given = stage.options.time_unit or any(header_units)
    is_inferred = kind == "numbers" and unit in ("ms", "us", "ns") and not is_given
    if is_inferred and min(starts) < MIN_EPOCH_SECONDS:
        problem = f"The first time looks like epoch {unit}, but other times do not."
        raise InputError(f"{stage.name}: {problem} Specify the unit with --time-unit.")
    return list(runs), (min(starts), max(ends))


def _resolve_hold(stage: Stage, shape: Shape) -> tuple[float | None, dict[str, int]]:
    """Return the pulse length if there are point events, and the counts of special intervals."""
    zero_count = open_count = positive_count = 0
    if shape == "intervals":
        query = f"""SELECT count(*) FILTER (t_end = t), count(*) FILTER (t_end IS NULL),
            count(*) FILTER (t_end > t) FROM staged WHERE {IS_USED}"""
        zero_count, open_count, positive_count = fetch_row(stage.database, query)
    has_points = shape == "events" or zero_count
    hold = (stage.options.hold or choose_hold(stage, positive_count > 0)) if has_points else None
    return hold, {"zero_length": zero_count, "still_open": open_count}


def _to_datetime(seconds: float) -> datetime:
    try:
        return datetime(1970, 1, 1) + timedelta(seconds=seconds)
    except OverflowError:
        problem = f"The log has a time or an end {seconds:g} seconds from 1970"
        raise LimitError(f"{problem}, but dates must be in the years 1 to 9999.") from None
