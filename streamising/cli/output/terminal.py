"""Headings, paragraphs and tables on standard output."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamising.cli.output.formatting import escape_unprintable


def print_sections(*sections: RenderableType) -> None:
    """Print ``sections`` on standard output, separated by blank lines."""
    # Output to a file or a pipe is not wrapped, so that grep finds complete names.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    for index, section in enumerate(sections):
        if index:
            console.print()
        console.print(section)


def build_paragraph(heading: str, lines: Iterable[str]) -> RenderableType:
    return Group(build_heading(heading), *map(build_text, lines))


def build_table(
    name_columns: list[str], number_columns: list[str], rows: Sequence[Sequence[object]], limit: int
) -> RenderableType:
    table = Table(box=None, header_style="dim")
    for title in name_columns:
        table.add_column(title, overflow="fold")
    for title in number_columns:
        table.add_column(title, justify="right", no_wrap=True)
    for row in rows[:limit]:
        table.add_row(*map(build_text, row))
    if len(rows) <= limit:
        return table
    return Group(table, build_text(f" ... and {len(rows) - limit:,} more"))


def build_heading(text: str) -> Text:
    return Text(escape_unprintable(text), style="bold")


def build_text(value: object) -> Text:
    """Wrap ``value`` in a Text, because rich would parse a str as markup."""
    return Text(escape_unprintable(value))
