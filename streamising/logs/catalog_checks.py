"""The checks that a reading yields on/off signals that flip."""

import math
from collections import Counter

from streamising.errors import InputError
from streamising.logs.options import STATE_SHAPES
from streamising.logs.site_catalog import SiteCatalog
from streamising.logs.staging import Stage
from streamising.logs.tuning import MAX_SMALL_TABLE_ROW_COUNT, MIN_SIGNAL_ROW_COUNT
from streamising.parsing.states import parse_value


def validate_catalog(stage: Stage, catalog: SiteCatalog) -> None:
    binary_codes = {code for code, state in catalog.state_map.values() if not math.isnan(state)}
    binary_count, non_binary = len(binary_codes), catalog.non_binary_values
    if stage.shape == "wide" and stage.options.shape is None:
        # A text column may hold the site names of a log whose header was not recognized.
        has_text = any(isinstance(parse_value(values[0]), str) for values in non_binary.values())
        binary_count -= sum(map(len, catalog.tags.values()))
        has_text |= bool(catalog.tags)
        certain_count = binary_count - len(catalog.inferred_on_values)
        if binary_count < 2 or (certain_count < 2 and (has_text or binary_count < 3)):
            raise InputError(
                f"{stage.name} has no column 'site' or 'state'; it has "
                f"{', '.join(map(repr, stage.tables[0].header[:30]))}. Select them with --site and "
                "--state, or pass --wide if each column is a site."
            )
    if not catalog.names or (non_binary and not binary_codes):
        example = "".join(
            f" {name!r} has the values {', '.join(map(repr, values))}."
            for name, values in list(non_binary.items())[:1]
        )
        raise InputError(
            f"{stage.name}: No site is an on/off signal.{example} Map the values with --on and "
            "--off, binarize analog values with --threshold, or select another column with --state."
        )
    if duplicates := [name for name, count in Counter(catalog.names).items() if count > 1]:
        problem = f"{duplicates[0]!r} is both a site and a value of a tag."
        raise InputError(f"{stage.name}: {problem} Rename one.")
    if stage.shape in STATE_SHAPES and not (stage.options.hold or catalog.tags):
        _require_flips(stage, catalog)


def _require_flips(stage: Stage, catalog: SiteCatalog) -> None:
    """Reject a log in which sites are reported repeatedly, but none changes."""
    counts = Counter({key: count for key, count in catalog.row_counts.items() if key[1] in (0, 1)})
    has_flips = len({code for code, _ in counts}) < len(counts)
    has_many_rows = counts.total() > MAX_SMALL_TABLE_ROW_COUNT and not catalog.is_alarm_journal
    if has_flips or not (has_many_rows or max(counts.values(), default=0) >= MIN_SIGNAL_ROW_COUNT):
        return
    advice = "If each row is a point event, pass --hold with a pulse length, or --events."
    if unused := " or ".join(map(repr, stage.tables[0].list_unused_columns()[:10])):
        advice += f" If {unused} says when a site turns off, pass it as --end or --duration."
    raise InputError(
        f"{stage.name}: No site ever changes its state. {advice} Otherwise check --site, "
        "--state, --on, --off and --where."
    )
