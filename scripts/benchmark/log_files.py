"""A simulated feed as a log of each format and shape."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmark.inputs import Feed, SystemRecipe
from streamising.logs import write_log

PLAIN_LOG_NAME = "plain.csv"
# Maps each file name to the query that derives the file from the plain log.
QUERIES = {
    "plain.csv.gz": "FROM log",
    "plain.jsonl": "FROM log",
    "plain.parquet": "FROM log",
    "dates.csv": "SELECT * REPLACE (make_timestamp((1.7e15 + time * 1e6)::INT8) AS time) FROM log",
    "grouped.csv": "FROM log ORDER BY site, time",
    "intervals.csv": """SELECT site, time AS start,
        lead(time) OVER (PARTITION BY site ORDER BY time) AS "end" FROM log QUALIFY state = 1""",
    "toggles.csv": "SELECT time, site FROM log WHERE time > 0",
    "events.csv": "SELECT time, site FROM log WHERE state = 1",
    "wide.csv": """SELECT time,
        last_value(COLUMNS(* EXCLUDE time) IGNORE NULLS) OVER (ORDER BY time)
        FROM (PIVOT log ON site USING first(state)) ORDER BY time""",
}


@dataclass(frozen=True)
class LogRecipe:
    """A recipe for a ``Log``."""

    system: SystemRecipe
    name: str = PLAIN_LOG_NAME

    def build(self, cache):
        feed = cache.get(self.system)
        path = feed.directory / self.name
        if self.name == PLAIN_LOG_NAME:
            write_log(path, feed.read_chunks(), feed.model.sites)
        else:
            with duckdb.connect() as database:
                database.execute("SET enable_progress_bar = false")
                database.read_csv(cache.get(LogRecipe(self.system)).path).create_view("log")
                database.execute(f"COPY ({QUERIES[self.name]}) TO '{path}'")
        return Log(feed, path)


@dataclass(frozen=True)
class Log:
    feed: Feed
    path: Path
