"""The meaning of blank states: unknown, unless the log uses them for off or for no change."""

from streamising.logs.polarity import rate_as_on
from streamising.logs.row_parser import RowStatus
from streamising.logs.sql import create_table, fetch_row, fetch_rows
from streamising.logs.staging import IS_USED, Stage
from streamising.logs.tuning import CHANGE_TABLE_BLANK_FRACTION, MIN_SIGNAL_ROW_COUNT
from streamising.parsing.states import get_default_state, parse_value

_IS_BLANK = "trim(state) = ''"
_MISSING_VALUES = "('', 'NaN', 'nan', 'null', 'NULL', 'NA')"  # as exporters write an empty cell
_IS_MISSING = f"trim(state) IN {_MISSING_VALUES}"


def resolve_blanks(stage: Stage) -> int:
    """Update the rows with a blank state. Return the number of them that mean off."""
    may_be_missing = f"(state < '!' OR state IN {_MISSING_VALUES})"  # faster than trim()
    if not fetch_row(
        stage.database, f"FROM staged WHERE {IS_USED} AND {may_be_missing} AND {_IS_MISSING}"
    ):
        return 0
    off_count = _fill_marked_sites(stage)
    if stage.shape == "wide" and _is_change_table(stage):
        stage.set_status(RowStatus.BLANK_CELLS, _IS_BLANK)
    return off_count


def _fill_marked_sites(stage: Stage) -> int:
    """A site with one value, such as 1 or x, is off where it is blank.

    That does not hold if a site with both states has blanks too. In a log of reports, it does not
    hold if any site has both states.
    """
    query = f"""SELECT site, min(value), max(value), count(value), count(*) - count(value)
        FROM (SELECT site, if({_IS_MISSING}, NULL, trim(state)) AS value FROM staged
            WHERE {IS_USED})
        GROUP BY site HAVING count(value) > 0"""
    blank_counts = {}
    for site, first, last, value_count, blank_count in fetch_rows(stage.database, query):
        values = {parse_value(text, stage.decimal_comma) for text in (first, last)}
        if len(values) > 1:
            is_analog = all(isinstance(v, float) and get_default_state(v) is None for v in values)
            if not is_analog and (blank_count or stage.shape != "wide"):
                return 0
        elif 2 * min(value_count, blank_count) >= MIN_SIGNAL_ROW_COUNT:
            [value] = values
            if get_default_state(value) in (1, None) and rate_as_on(value) >= 0.5:
                blank_counts[site] = blank_count
    if blank_counts:
        create_table(stage.database, "marked_sites", site=blank_counts)
        stage.update_rows(f"state = 'off' WHERE {_IS_MISSING} AND site IN (FROM marked_sites)")
    return sum(blank_counts.values())


def _is_change_table(stage: Stage) -> bool:
    """Return whether cells are filled only when their site changes."""
    query = f"""SELECT avg((next_value = '')::INT) FROM (
            SELECT trim(state) AS value,
                lead(value) OVER (PARTITION BY file, site ORDER BY rowid) AS next_value
            FROM staged WHERE {IS_USED}
        ) WHERE value != ''"""
    return bool((fetch_row(stage.database, query)[0] or 0) > CHANGE_TABLE_BLANK_FRACTION)
