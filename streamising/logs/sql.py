"""Helpers that build SQL fragments and fetch query results."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import duckdb

Database: TypeAlias = duckdb.DuckDBPyConnection


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_list(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(quote, texts)) + "]"


def cast_to_number(text: str, decimal_comma: bool = False) -> str:
    """Return SQL that is NULL if ``text`` is not a number. The number may be NaN or infinite."""
    if decimal_comma:
        text = f"replace({text}, ',', '.')"
    return f"try_cast({text} AS DOUBLE)"


def fetch_rows(database: Database, query: str) -> list[tuple[Any, ...]]:
    """Return all rows. ``database.sql`` would bind the query twice, and so open its files twice."""
    return database.execute(query).fetchall()


def fetch_row(database: Database, query: str) -> tuple[Any, ...]:
    """Return the first row of the result, or () if it is empty."""
    rows = fetch_rows(database, f"FROM ({query}) LIMIT 1")
    return rows[0] if rows else ()


def fetch_column(database: Database, query: str) -> list[Any]:
    return [value for (value,) in fetch_rows(database, query)]


def create_table(database: Database, name: str, **columns: Iterable[Any]) -> None:
    select = ", ".join(f"unnest(?) AS {column}" for column in columns)
    database.execute(f"CREATE TABLE {name} AS SELECT {select}", list(map(list, columns.values())))
