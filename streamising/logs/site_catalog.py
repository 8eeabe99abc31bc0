"""Discovery of the sites in the staged rows, and of the state that each raw value denotes."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from streamising.common.settings import matches_any_pattern
from streamising.errors import InputError, LimitError
from streamising.logs import state_mapping
from streamising.logs.column_names import normalize_site_name
from streamising.logs.polarity import is_clear, is_raise, rate_as_on
from streamising.logs.row_parser import KEY_SEPARATOR
from streamising.logs.sql import cast_to_number, create_table, fetch_row, fetch_rows
from streamising.logs.staging import IS_USED, Stage
from streamising.logs.state_mapping import StateByValue, StateMapping
from streamising.logs.tuning import MAX_SITE_COUNT, MAX_VALUES_PER_SITE
from streamising.parsing.states import Value, get_default_state, parse_value
from streamising.parsing.tags import format_value_site


class _ValueGroup(NamedTuple):
    """The rows that have one raw site and one raw state."""

    site: str
    state: str
    row_count: int
    first_row: int
    site_row_count: int


_LOGGER_MARKER = re.compile(r"\$\w+\$")  # such as $RT_OFF$, which records a stop of the logger
_ParsedGroups = list[tuple[_ValueGroup, Value]]


@dataclass
class SiteCatalog:
    names: list[str] = field(default_factory=list)
    first_rows: list[int] = field(default_factory=list)
    state_map: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    """Maps a raw site and a raw state to the site's index in ``names`` and the state."""
    non_binary_values: dict[str, list[str]] = field(default_factory=dict)
    inferred_on_values: dict[str, str] = field(default_factory=dict)
    stray_values: dict[str, list[str]] = field(default_factory=dict)
    tags: dict[str, range] = field(default_factory=dict)
    """The indices in ``names`` of each tag's sites, of which a row turns on one."""
    row_counts: Counter[tuple[int, float]] = field(default_factory=Counter)
    """By the values of ``state_map``."""
    counts: Counter[str] = field(default_factory=Counter)
    has_polarity: bool = True
    is_alarm_journal: bool = False

    def add_site(
        self, name: str, groups: _ParsedGroups, ungrouped_count: int, mapping: StateMapping | None
    ) -> None:
        by_frequency = sorted(groups, key=lambda item: -item[0].row_count)
        raw_texts = {value: group.state.strip()[:40] for group, value in by_frequency}
        row_count = ungrouped_count + sum(group.row_count for group, _ in groups)
        if mapping is None:
            self.non_binary_values[name] = list(raw_texts.values())[:4]
            self.counts["not_binary"] += row_count
            return
        mapped = [(group, value) for group, value in groups if value in mapping.states]
        self.counts["other_values"] += row_count - sum(group.row_count for group, _ in mapped)
        if not mapped:
            return
        labels = {v: v if isinstance(v, float) else group.state for group, v in groups}
        site_values = [v for v in labels if mapping.is_tag and mapping.states.get(v) == 1]
        codes = {value: len(self.names) + offset for offset, value in enumerate(site_values)}
        for group, value in mapped:
            code = codes.get(value, len(self.names))
            self.state_map[group.site, group.state] = code, mapping.states[value]
            self.counts["stray_values"] += group.row_count * (value in mapping.strays)
        if site_values:
            self.tags[name] = range(len(self.names), len(self.names) + len(site_values))
        elif mapping.inferred_on in labels:
            self.inferred_on_values[name] = raw_texts[mapping.inferred_on]
            site_values = [mapping.inferred_on] * (self.has_polarity and not mapping.has_polarity)
        names = [format_value_site(name, labels[value]) for value in site_values] or [name]
        self.names += names
        self.first_rows += [mapped[0][0].first_row] * len(names)
        if mapping.strays:
            self.stray_values[name] = [raw_texts[value] for value in mapping.strays[:4]]


def build_site_catalog(stage: Stage) -> SiteCatalog:
    """Also create the table site_values."""
    namer = _SiteNamer(stage)
    if stage.options.vocabulary.thresholds:
        _apply_thresholds(stage, namer)
    groups = _group_values(stage)
    custom = stage.options.vocabulary.get_custom_states()
    compounds = _split_compound_values(stage, groups, custom, namer.state_position is not None)
    groups_by_name: dict[str, _ParsedGroups] = defaultdict(list)
    ungrouped_counts = {
        group.site: group.site_row_count for group in groups
    }  # rows that are in no group
    for group in groups:
        plain_value = parse_value(group.state, stage.decimal_comma)
        suffix, value = compounds.get(group.state, (None, plain_value))
        groups_by_name[namer.build_name(group.site, group.first_row, suffix)].append((group, value))
        ungrouped_counts[group.site] -= group.row_count
    results = {}
    inferred_states: StateByValue = {}
    for name, site_groups in sorted(groups_by_name.items()):
        counts: Counter[Value] = Counter()
        for group, value in site_groups:
            counts[value] += group.row_count
        ungrouped_count = sum(ungrouped_counts.pop(group.site, 0) for group, _ in site_groups)
        mapping = state_mapping.infer_mapping(counts, ungrouped_count, {} if compounds else custom)
        results[name] = counts, ungrouped_count, mapping
        if mapping and mapping.inferred_on is not None:
            inferred_states |= mapping.states
    all_values = {value for counts, _, _ in results.values() for value in counts}
    if len(all_values) == 1 and stage.shape == "reports" and rate_as_on(*all_values) > 0.5:
        inferred_states = dict.fromkeys(all_values, 1.0)  # a word such as "motion" in every row
    # Beside sites with known polarity, a site without it is named after the value read as on.
    polarities = {m.has_polarity for counts, _, m in results.values() if m and len(counts) > 1}
    catalog = SiteCatalog(has_polarity=polarities != {False})
    for name, (counts, ungrouped_count, mapping) in results.items():
        if not mapping and len(counts) == 1 and counts.keys() <= inferred_states.keys():
            mapping = StateMapping(inferred_states)  # a constant site uses other sites' mappings
        is_empty_column = stage.shape == "wide" and counts.keys() == {""}
        if is_empty_column or _LOGGER_MARKER.fullmatch(name):
            mapping = StateMapping({})
        catalog.add_site(name, groups_by_name[name], ungrouped_count, mapping)
    has_implicit_raises = any(value == "raised" for _, value in compounds.values())
    catalog.is_alarm_journal = has_implicit_raises or _is_alarm_journal(catalog, groups)
    for group in groups:
        if key := catalog.state_map.get((group.site, group.state)):
            catalog.row_counts[key] += group.row_count
    return catalog


def store_state_map(stage: Stage, catalog: SiteCatalog) -> None:
    """Create the table state_map (site, state, code, level)."""
    sites, states = zip(*catalog.state_map, strict=True)
    codes, levels = zip(*catalog.state_map.values(), strict=True)
    create_table(stage.database, "state_map", site=sites, state=states, code=codes, level=levels)


def _is_alarm_journal(catalog: SiteCatalog, groups: list[_ValueGroup]) -> bool:
    """Return whether most on rows are raises, or most off rows are clears of other words."""
    counts: Counter[tuple[float, bool]] = Counter()
    tag_codes = {code for codes in catalog.tags.values() for code in codes}
    for group in groups:
        code, state = catalog.state_map.get((group.site, group.state), (-1, math.nan))
        if code not in tag_codes and state in (0, 1):
            value = parse_value(group.state)
            is_inferred_clear = is_clear(value) and get_default_state(value) is None
            counts[state, is_raise(value) if state else is_inferred_clear] += group.row_count
    # Other words, such as START and STOP, are raises and clears if each site begins with a start.
    keys = [key for g in reversed(groups) if (key := catalog.state_map.get((g.site, g.state)))]
    first_states = list(dict(keys).values())
    is_inferred = catalog.has_polarity and len(catalog.inferred_on_values) == len(first_states)
    begins_with_raises = is_inferred and len(first_states) > 2 and set(first_states) == {1}
    return begins_with_raises or any(counts[state, True] > counts[state, False] for state in (0, 1))


def _group_values(stage: Stage) -> list[_ValueGroup]:
    stage.database.execute(f"""
        CREATE TABLE site_values AS
        SELECT {stage.key_texts}, row_count, first_row, hash({stage.key_columns}) AS digest FROM (
            SELECT {stage.key_columns}, count(*) AS row_count, min(rowid) AS first_row
            FROM staged WHERE {IS_USED} GROUP BY ALL)""")
    [site_count] = fetch_row(stage.database, "SELECT count(DISTINCT site) FROM site_values")
    if site_count > MAX_SITE_COUNT:
        advice = "Check that --site does not select a column of times or values."
        raise LimitError(f"{stage.name} has more than {MAX_SITE_COUNT:,} sites. {advice}")
    query = f"""SELECT site, state, row_count, first_row, sum(row_count) OVER (PARTITION BY site)
        FROM site_values QUALIFY row_number() OVER (
            PARTITION BY site ORDER BY row_count DESC, state) <= {MAX_VALUES_PER_SITE}
        ORDER BY first_row"""
    return [_ValueGroup(*row) for row in fetch_rows(stage.database, query)]


class _SiteNamer:
    """Joins the site columns into a name, and detects name collisions."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._components_by_name: dict[str, list[str]] = {}
        indices = stage.tables[0].layout.indices
        sites, state = indices.get("site", []), indices.get("state", [-1])[0]
        self.state_position = sites.index(state) if state in sites else None
        """The position of the state column among the site columns, if it is one of them."""

    def build_name(self, raw_site: str, row: int, suffix: str | None = None) -> str:
        """Return the site name. ``suffix`` is the name component of a compound state value."""
        components = list(map(normalize_site_name, raw_site.split(KEY_SEPARATOR)))
        if suffix is not None:
            index = len(components) if self.state_position is None else self.state_position
            components[index : index + 1] = [normalize_site_name(suffix)] * bool(suffix)
        name = "/".join(components)
        if not name:
            raise InputError(f"{self._stage.locate_row(row)}: The site is empty. Fill it in.")
        if (existing := self._components_by_name.setdefault(name, components)) != components:
            problem = f"The sites {existing} and {components} both join to {name!r}."
            raise InputError(f"{self._stage.locate_row(row)}: {problem} Rename one.")
        return name


def _split_compound_values(
    stage: Stage, groups: list[_ValueGroup], custom: StateByValue, is_declared: bool
) -> dict[str, tuple[str, Value]]:
    """Map raw states to (name component, value), if the state column also names the site."""
    texts = {group.state for group in groups}
    if not is_declared:
        texts = {text for text in texts if isinstance(parse_value(text), str)}
    splits = {text: state_mapping.split_compound_value(text, custom) for text in texts}
    stripped = {text.strip() for text in texts}
    # If both "H" and "H NR" occur, the state word is NR, whatever words "H" itself contains.
    cleared = {name for name, state in splits.values() if name in stripped and name and state == 0}
    if not (is_declared or (cleared and stage.shape == "reports")):
        return {}
    implicit_value = "off" if set(custom.values()) == {1} else "raised"

    def split_value(text: str) -> tuple[str, Value]:
        name, state = splits[text]
        if state is None and state_mapping.is_acknowledgement(text):
            return text.strip(), "ack"
        if state is None or text.strip() in cleared:
            return text.strip(), implicit_value
        return name, {1.0: "on", 0.0: "off"}.get(state, "unknown")

    return {text: split_value(text) for text in texts}


def _apply_thresholds(stage: Stage, namer: _SiteNamer) -> None:
    database, vocabulary = stage.database, stage.options.vocabulary
    query = f"SELECT site, min(rowid) FROM staged WHERE {IS_USED} GROUP BY site"
    names = {site: namer.build_name(site, row) for site, row in fetch_rows(database, query)}
    for pattern in vocabulary.thresholds:
        if not any(matches_any_pattern(name, (pattern,)) for name in names.values()):
            raise InputError(
                f"{stage.name} has no site {pattern!r}, which --threshold names. Its sites include "
                f"{', '.join(map(repr, sorted(names.values())[:10]))}."
            )
    matches = ((site, vocabulary.get_threshold(name)) for site, name in names.items())
    thresholds = {site: float(threshold) for site, threshold in matches if threshold is not None}
    create_table(database, "thresholds", site=thresholds, threshold=thresholds.values())
    number = cast_to_number("state", stage.decimal_comma)
    stage.update_rows(f"""state = ({number} > threshold)::VARCHAR FROM thresholds
        WHERE staged.site = thresholds.site AND isfinite({number})""")
