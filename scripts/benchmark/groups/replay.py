"""``streamising replay`` from start to finish: each format and shape, the report and exports."""

import json

from benchmark.case import Case
from benchmark.inputs import SHORT_SYSTEM, SystemRecipe
from benchmark.log_files import LogRecipe
from benchmark.measurement import measure_command

LONG_SYSTEM = SystemRecipe(100, 3e6)
MANY_SITES_LOG = LogRecipe(SystemRecipe(1000, 5e5))
EXPORT_OPTIONS = [
    f"--export=graph.{extension}" for extension in ("graphml", "dot", "csv", "svg", "png")
]


def measure_replay(*arguments):
    """Return the ``Result``, which counts the log's rows as reports, and the JSON graph."""
    result, output = measure_command("replay", *arguments, "--json")
    graph = json.loads(output)
    result.site_count, result.report_count = graph["input"]["sites"], graph["input"]["rows"]
    return result, graph


def score_json_edges(result, feed, edges):
    result.score({feed.get_edge_key(edge["a"], edge["b"]) for edge in edges}, feed.get_true_edges())
    return result


def measure_scored_replay(log, *arguments):
    result, graph = measure_replay(log.path, *arguments)
    return score_json_edges(result, log.feed, graph["edges"])


def measure_event_replay(log):
    """Replay without scoring: a log without its off transitions does not follow the model."""
    return measure_replay(log.path, "--events")[0]


CASES = {
    "short": Case(measure_scored_replay, LogRecipe(SHORT_SYSTEM)),
    "csv": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM)),
    "gzip": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "plain.csv.gz")),
    "json-lines": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "plain.jsonl")),
    "parquet": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "plain.parquet")),
    "dates": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "dates.csv")),
    "grouped": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "grouped.csv")),
    "intervals": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "intervals.csv")),
    "toggles": Case(measure_scored_replay, LogRecipe(LONG_SYSTEM, "toggles.csv"), "--toggles"),
    "events": Case(measure_event_replay, LogRecipe(SystemRecipe(20, 2e5), "events.csv")),
    "wide": Case(measure_scored_replay, LogRecipe(SystemRecipe(20, 2e5), "wide.csv")),
    "no-report": Case(measure_scored_replay, MANY_SITES_LOG),
    "report": Case(measure_scored_replay, MANY_SITES_LOG, "--html=report.html"),
    "exports": Case(measure_scored_replay, MANY_SITES_LOG, *EXPORT_OPTIONS),
}
