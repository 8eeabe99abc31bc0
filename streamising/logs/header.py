"""Finding columns in a header, by the user's selection or by a role's default names."""

import re
from collections.abc import Sequence
from itertools import chain

from streamising.logs.column_names import (
    NAME_TIERS,
    is_time_name,
    list_name_keys,
    normalize_column_name,
    parse_unit,
)
from streamising.logs.columns import Column, Columns, HeaderError, Indices
from streamising.logs.sample import Sample
from streamising.logs.tuning import MAX_SMALL_TABLE_ROW_COUNT

# Row labels of data frames, and the date that belongs to a time of day.
_NON_DATA_KEYS = ("unnamed0", "index", "indexlevel0", "date", "datum")
_MILLISECOND_KEYS = ("ms", "msec", "millis", "millisecond", "milliseconds", "millitm")
_FRACTION = re.compile(r":\d\d[.,]\d")


class Header:
    """One line of column names, and the columns that have been assigned a role so far."""

    def __init__(self, cells: Sequence[str], columns: Columns, sample: Sample | None = None):
        self.cells = [cell.strip() for cell in cells]
        self.keys = [normalize_column_name(cell) for cell in cells]
        self.sample = sample or Sample()
        self.assigned: set[int] = set()
        self.is_positional = all(cell.isdecimal() for cell in self.cells)
        self._columns = columns
        self._key_sets = [list_name_keys(cell) for cell in cells]

    def is_selected(self, role: str) -> bool:
        """Return whether the user selected a column for ``role``, or none."""
        return getattr(self._columns, role) is not None

    def list_matches(self, role: str) -> list[int]:
        """Return the unassigned columns with the best default name for ``role``.

        A column with blank cells yields to a complete one, as do obsolete columns of a database.
        """
        if self.is_selected(role):
            return []
        tiers = [
            [k for k, keys in enumerate(self._key_sets) if keys & names and k not in self.assigned]
            for names in NAME_TIERS[role]
        ]
        if role == "site":
            tiers = [[index for index in tier if not self._is_row_key(index)] for tier in tiers]
        if len(candidates := list(chain(*tiers))) > 1:
            fractions = {k: self.sample[k].filled_fraction for k in candidates}
            min_fraction = max(fractions.values()) / 2 if role == "time" else 0
            if any(fractions.values()):
                tiers = [[k for k in tier if fractions[k] > min_fraction] for tier in tiers]
        indices = next(filter(None, tiers), [])
        exact_indices = [k for k in indices if self.cells[k].casefold() == role]
        return exact_indices or [k for k in indices if self.keys[k] == role] or indices

    def _is_row_key(self, index: int) -> bool:
        if self.keys[index] != "id":
            return False
        column = self.sample[index]
        return len(column.counts) == len(column.cells) > MAX_SMALL_TABLE_ROW_COUNT

    def detect_column(self, role: str) -> list[int]:
        """Assign the column that has a default name for ``role``. Return [its index], or []."""
        return self.assign_column(self.list_matches(role), role)

    def detect_time_by_contents(self) -> list[int]:
        """Assign the column of dates, or else of numbers whose name contains a word for time."""
        if self.is_positional or self.is_selected("time"):
            return []
        columns = {k: self.sample[k] for k in range(len(self.cells)) if k not in self.assigned}
        dates = [k for k, column in columns.items() if column.has_dates and len(column.counts) > 1]
        named = [k for k in columns if is_time_name(self.cells[k]) or parse_unit(self.cells[k])]
        named = [index for index in named if columns[index].is_monotonic]
        return self.assign_column(dates or named, "time")

    def detect_fraction(self, time: list[int]) -> Indices:
        """Assign a column of milliseconds that completes times in whole seconds."""
        for index in self.list_free_columns():
            if self.keys[index] in _MILLISECOND_KEYS and self.sample[time[-1]].has_dates:
                is_whole = not any(map(_FRACTION.search, self.sample[time[-1]].cells))
                counts = self.sample[index].counts
                if is_whole and all(isinstance(v, float) and 0 <= v < 1000 for v in counts):
                    return {"milliseconds": self.assign_column([index], "time")}
        return {}

    def assign_column(self, candidates: list[int], role: str) -> list[int]:
        """Assign the only one of ``candidates``, if there is any."""
        if len(candidates) > 1:
            self.reject_duplicates(candidates)
            names = [self.cells[index] for index in candidates]
            join_advice = f", or join them: --site {','.join(names)}" * (role == "site")
            raise self.build_error(
                f"The {role} could be in {' or '.join(map(repr, names))}. Select its column "
                f"with --{role}{join_advice}."
            )
        self.assigned.update(candidates)
        return candidates

    def find_column(self, column: Column | Sequence[Column], flag: str) -> list[int]:
        if not isinstance(column, str | int):
            return [index for item in column for index in self.find_column(item, flag)]
        name = str(column).strip()
        if isinstance(column, str):
            folded_name = name.casefold()
            indices = [k for k, cell in enumerate(self.cells) if cell.casefold() == folded_name]
            if not indices and "," in name:
                return self.find_column(name.split(","), flag)
            # In a data line, a cell may coincide with a position.
            if indices and not name.isdecimal():
                self.reject_duplicates(indices)
                return indices
        if name.isdecimal() and 0 < int(name) <= len(self.cells):
            return [int(name) - 1]
        if (key := normalize_column_name(name)) and len(indices := self.find_key(key)) == 1:
            return indices
        raise self._build_missing_error(name, f"--{flag}")

    def find_key(self, key: str) -> list[int]:
        return [index for index, column_key in enumerate(self.keys) if column_key == key]

    def list_free_columns(self) -> list[int]:
        """Return the named columns that have no role, except row labels and dates."""
        # InfluxDB numbers the tables of each result in these two columns.
        labels = ("result", "table") if {"result", "table"} <= set(self.keys[:3]) else ()
        return [
            index
            for index, (cell, key) in enumerate(zip(self.cells, self.keys, strict=True))
            if cell and index not in self.assigned and key not in labels
            if key not in _NON_DATA_KEYS or self.sample[index].has_flips
        ]

    def require_column(self, indices: list[int], role: str, advice: str = "") -> list[int]:
        if not indices:
            raise self._build_missing_error(role, f"--{role}{advice}")
        return indices

    def reject_duplicates(self, indices: list[int]) -> None:
        if len(indices) > 1 and len({self.cells[index].casefold() for index in indices}) == 1:
            problem = f"{len(indices)} columns are called {self.cells[indices[0]]!r}."
            raise self.build_error(f"{problem} Rename all but one.")

    def _build_missing_error(self, name: str, flag: str) -> HeaderError:
        cells = ", ".join(repr(cell[:40]) for cell in self.cells[:30])
        problem = f"The header has no column {name!r}; it has {cells}."
        return self.build_error(f"{problem} Select the column with {flag}.")

    def build_error(self, problem: str) -> HeaderError:
        known = set().union(*chain(*NAME_TIERS.values()))
        known |= {normalize_column_name(str(name)) for name in vars(self._columns).values() if name}
        known -= {"on", "active"}  # these also occur as states in data lines
        matches = (any(key.isalpha() for key in keys & known) for keys in self._key_sets)
        return HeaderError(problem, sum(matches))
