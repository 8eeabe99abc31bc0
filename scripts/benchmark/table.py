"""Format results as Markdown tables."""

COLUMNS = {
    "Sites": ("site_count", ","),
    "Reports": ("report_count", ","),
    "Seconds": ("seconds", ",.2f"),
    "Reports per second": ("rate", ",.0f"),
    "Peak MB": ("peak_megabytes", ",.0f"),
    "Longest pause, s": ("longest_pause", ".3f"),
    "False edges": ("false_count", ","),
    "Missed edges": ("missed_count", ","),
    "Notes": ("notes", ""),
}


def format_cells(*cells):
    return f"| {' | '.join(cells)} |"


def format_heading(group):
    return f"\n### {group}\n\n{format_cells('Case', *COLUMNS)}\n{'|---' * (1 + len(COLUMNS))}|"


def format_row(name, result):
    values = [
        (getattr(result, attribute), format_spec) for attribute, format_spec in COLUMNS.values()
    ]
    return format_cells(
        f"`{name}`",
        *("" if value is None else format(value, format_spec) for value, format_spec in values),
    )
