"""Conversion of a prepared log to columnar batches in time order, with no per-row Python work."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamising.common.arrays import Codes, Flags, Floats, Ints
from streamising.ingest.validation import CodedSites
from streamising.logs.options import INTERVAL_SHAPES
from streamising.logs.preparation import PreparedLog, build_time_sum
from streamising.logs.sql import Database, fetch_row, fetch_rows, quote
from streamising.logs.staging import IS_USED
from streamising.numerics.jit import kernel

Run = tuple[Floats | NDArray[np.datetime64], CodedSites, Floats]
_Digests = NDArray[np.uint64]


@dataclass(frozen=True)
class Batch:
    """Consecutive reports of one run."""

    times: Floats | NDArray[np.datetime64]
    sites: CodedSites
    states: Floats  # 1 is on, 0 is off and NaN is unknown
    starts_new_run: bool  # whether a previous run ends just before this batch
    rows: Ints  # the row index of each report, for LogReader.build_row_error
    is_initial: bool = False  # whether these are the run's initial states, which no row reports


class _Block(NamedTuple):
    run_indices: Codes
    times: Floats
    site_codes: Codes
    levels: Floats  # parsed states, since "state" is the raw text; intervals start at 1, end at 0
    rows: Ints


def iter_batches(log: PreparedLog, batch_size: int) -> Generator[Batch, None, None]:
    """Yield the batches of ``log``, and count merged intervals in ``log.contents`` meanwhile."""
    contents, names = log.contents, log.catalog.names
    has_intervals = contents.shape in INTERVAL_SHAPES
    is_sorted = not log.order.backward_step_count and log.order.run_segment_count == len(log.runs)
    can_stream = is_sorted and not has_intervals and _has_unique_digests(log.stage.database)
    blocks = (_read_in_staged_order if can_stream else _read_sorted)(log, batch_size)
    contents.unused["merged"], contents.notes["tag_reports"], run_index = 0, 0, -1
    tag_ranges = np.zeros((len(names), 2), np.int32)
    for tag_codes in log.catalog.tags.values():
        tag_ranges[tag_codes] = tag_codes.start, tag_codes.stop
    site_levels = np.zeros(len(names))  # toggles and tags: states; intervals: open interval counts
    for run_indices, seconds, codes, levels, rows in _split_by_run(blocks):
        times = to_datetimes(seconds) if log.stage.time_format.has_dates else seconds
        starts_new_run = run_index not in (-1, run_indices[0])
        if run_index != run_indices[0]:
            run_index, site_levels = int(run_indices[0]), np.zeros(len(names))
            if log.initial_states:
                site_levels = np.array(log.initial_states[run_index])
                sites = CodedSites(names, np.arange(len(names), dtype=np.int32))
                reports = times[:1].repeat(len(names)), sites, site_levels.copy()
                first_rows = np.array(log.catalog.first_rows)
                yield Batch(*reports, starts_new_run, first_rows, is_initial=True)
                starts_new_run = False
        if contents.shape == "toggles":
            levels = _apply_toggles(codes, site_levels)
        elif has_intervals:
            mask = _merge_intervals(codes, levels, site_levels)
            contents.unused["merged"] += int(np.count_nonzero(levels[~mask]))
            times, codes, levels, rows = times[mask], codes[mask], levels[mask], rows[mask]
        elif log.catalog.tags:
            indices, codes, levels = _expand_tags(codes, levels, tag_ranges, site_levels)
            contents.notes["tag_reports"] += len(indices) - len(rows)
            times, rows = times[indices], rows[indices]
        if len(rows):
            yield Batch(times, CodedSites(names, codes), levels, starts_new_run, rows)


def to_datetimes(seconds: Floats) -> NDArray[np.datetime64]:
    return np.rint(seconds * 1e6).astype(np.int64).view("M8[us]")


def iter_runs(batches: Iterable[Batch]) -> Iterator[Run]:
    run_batches: list[Batch] = []
    for batch in batches:
        if batch.starts_new_run:
            yield _concatenate_batches(run_batches)
            run_batches = []
        run_batches.append(batch)
    yield _concatenate_batches(run_batches)


def _concatenate_batches(batches: list[Batch]) -> Run:
    arrays = ((batch.times, batch.sites.codes, batch.states) for batch in batches)
    times, codes, states = map(np.concatenate, zip(*arrays, strict=True))
    return times, CodedSites(batches[0].sites.names, codes), states


@kernel
def _apply_toggles(codes: Codes, states: Floats) -> Floats:
    new_states = np.empty(len(codes))
    for k in range(len(codes)):
        new_states[k] = states[codes[k]] = 1 - states[codes[k]]
    return new_states


@kernel
def _merge_intervals(codes: Codes, levels: Floats, open_counts: Floats) -> Flags:
    """Return a mask of the starts and ends that change whether their site has an open interval."""
    mask = np.empty(len(codes), np.bool_)
    for k in range(len(codes)):
        open_counts[codes[k]] += 2 * levels[k] - 1
        mask[k] = open_counts[codes[k]] == levels[k]
    return mask


@kernel
def _expand_tags(
    codes: Codes, levels: Floats, tag_ranges: Codes, states: Floats
) -> tuple[Ints, Codes, Floats]:
    """Precede each report of a tag's value by those of the tag's other sites that it changes.

    ``states`` is 1 for the site of each tag's current value, and otherwise 0. Return each report's
    index in ``codes``, its site and its state.
    """
    capacity = len(codes)
    for code in codes:
        capacity += tag_ranges[code, 1] - tag_ranges[code, 0]
    indices, new_codes = np.empty(capacity, np.int64), np.empty(capacity, np.int32)
    new_levels, count = np.empty(capacity), 0
    for k in range(len(codes)):
        start, stop = tag_ranges[codes[k], 0], tag_ranges[codes[k], 1]
        is_known = levels[k] == 1
        was_known = states[start:stop].sum() > 0
        for code in range(start, stop):
            if code != codes[k] and (states[code] > 0 or not (is_known and was_known)):
                indices[count], new_codes[count] = k, code
                new_levels[count] = 0.0 if is_known else np.nan
                count += 1
            states[code] = is_known and code == codes[k]
        indices[count], new_codes[count], new_levels[count] = k, codes[k], levels[k]
        count += 1
    return indices[:count], new_codes[:count], new_levels[:count]


def _split_by_run(blocks: Iterator[_Block]) -> Iterator[_Block]:
    for block in blocks:
        starts = np.flatnonzero(np.diff(block.run_indices, prepend=np.int32(-1))).tolist()
        for start, stop in pairwise([*starts, len(block.run_indices)]):
            yield _Block._make(column[start:stop] for column in block)


def _read_sorted(log: PreparedLog, batch_size: int) -> Iterator[_Block]:
    stage, shape, hold = log.stage, log.contents.shape, log.contents.hold
    run, run_join = ("number", "JOIN runs USING (run)") if stage.has_runs else ("0", "")

    def select_reports(time: str, level: str) -> str:
        return f"""SELECT {run}::INTEGER AS run_index, {time} AS report_time,
                code::INTEGER AS site_code, {level}::DOUBLE AS new_level, staged.rowid AS row
            FROM staged JOIN state_map USING (site, state) {run_join} WHERE {IS_USED}"""

    if shape in INTERVAL_SHAPES:
        end = build_time_sum("t", f"{hold!r}::DOUBLE") if hold else "t"
        if shape == "intervals":
            end = f"CASE WHEN t_end = t THEN {end} ELSE t_end END"
        # Starts sort before ends, so that adjacent intervals are merged too.
        query = f"""FROM ({select_reports("t", "1")} UNION ALL {select_reports(end, "0")})
            WHERE report_time IS NOT NULL
            ORDER BY run_index, report_time, new_level DESC, site_code"""
    else:
        tie_breakers = f"{log.order.file_key}, " * (len(stage.tables) > 1) + log.order.row_key
        query = f"{select_reports('t', 'level')} ORDER BY run_index, report_time, {tie_breakers}"
    return map(_Block._make, _fetch_arrays(stage.database, query, batch_size))


def _has_unique_digests(database: Database) -> bool:
    return bool(fetch_row(database, "SELECT count(DISTINCT digest) = count(*) FROM site_values")[0])


def _read_in_staged_order(log: PreparedLog, batch_size: int) -> Iterator[_Block]:
    """Look up each row's site code and state by digest, since a join could reorder the rows."""
    stage = log.stage
    query = "SELECT digest, code, level FROM site_values JOIN state_map USING (site, state)"
    columns = zip(*fetch_rows(stage.database, query), strict=True)
    digests, codes, levels = map(np.array, columns, ("u8", "i4", "f8"))
    slots = _build_hash_table(digests)
    run = "0::INTEGER"
    if stage.has_runs:
        run = f"enum_code(run::ENUM({', '.join(map(quote, log.runs))}))::INTEGER"
    query = f"SELECT {run}, t, hash({stage.key_columns}), rowid FROM staged WHERE {IS_USED}"
    for runs, times, row_digests, rows in _fetch_arrays(stage.database, query, batch_size):
        indices = _find_digests(row_digests, digests, slots)
        if not (mask := indices >= 0).all():
            runs, times, indices, rows = runs[mask], times[mask], indices[mask], rows[mask]
        yield _Block(runs, times, codes[indices], levels[indices], rows)


def _build_hash_table(digests: _Digests) -> Ints:
    """Return a sparse linear-probing table of indices into ``digests``. Empty slots hold -1."""
    slots = [-1] * (8 << len(digests).bit_length())
    for index, digest in enumerate(digests.tolist()):
        while slots[digest % len(slots)] >= 0:
            digest += 1
        slots[digest % len(slots)] = index
    return np.array(slots, np.int64)


@kernel
def _find_digests(keys: _Digests, digests: _Digests, slots: Ints) -> Ints:
    indices, mask = np.empty(len(keys), np.int64), len(slots) - 1
    for k in range(len(keys)):
        slot = np.int64(keys[k]) & mask
        while slots[slot] >= 0 and digests[slots[slot]] != keys[k]:
            slot = (slot + 1) & mask
        indices[k] = slots[slot]
    return indices


def _fetch_arrays(database: Database, query: str, batch_size: int) -> Iterator[list[NDArray[Any]]]:
    with database.sql(query).to_arrow_reader(batch_size) as record_batches:
        for record_batch in record_batches:
            # Arrow's to_numpy would import pandas. The copy is writable, as the kernels require.
            yield [np.from_dlpack(column).copy() for column in record_batch.columns]
