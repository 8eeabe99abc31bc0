"""``diff`` of a system and a copy with five edges removed, which are the expected changes."""

import json
from dataclasses import replace

import numpy as np

from benchmark.case import Case
from benchmark.groups.estimator import sample_states
from benchmark.inputs import SystemRecipe
from benchmark.log_files import LogRecipe
from benchmark.measurement import call_blocking, measure_block, measure_command
from streamising import diff
from streamising.model import simulate, tree

BEFORE = SystemRecipe(100, 5e5)
AFTER = replace(BEFORE, cut_edge_count=5)


def score_changes(result, before, after, pairs):
    result.score(
        {before.get_edge_key(*pair) for pair in pairs},
        before.get_true_edges() - after.get_true_edges(),
    )
    return result


def measure_diff_command(before, after, *arguments):
    result, output = measure_command("diff", before.path, after.path, "--json", *arguments)
    result.site_count, result.report_count = (
        before.feed.model.size,
        before.feed.report_count + after.feed.report_count,
    )
    pairs = [(change["a"], change["b"]) for change in json.loads(output)["changes"]]
    return score_changes(result, before.feed, after.feed, pairs)


def sample_snapshots(reports):
    return sample_states(np.arange(reports.times[-1]), reports)


def measure_snapshot_diff(before, after):
    warm_up_logs = [simulate(tree(4, coupling), 1000) for coupling in (0.2, 0.8)]
    diff(*map(sample_snapshots, warm_up_logs))  # JIT warm-up
    matrices = [sample_snapshots(feed.read_all()) for feed in (before, after)]
    with measure_block(before.model.size, sum(matrix.size for matrix in matrices)) as result:
        changes = call_blocking(result, diff, *matrices).changes
    result.notes = "From Python; a report is a cell, and the peak includes the matrices"
    return score_changes(result, before, after, [(change.a, change.b) for change in changes])


CASES = {
    "logs": Case(measure_diff_command, LogRecipe(BEFORE), LogRecipe(AFTER)),
    "logs-l1": Case(measure_diff_command, LogRecipe(BEFORE), LogRecipe(AFTER), "--norm=l1"),
    "snapshots": Case(measure_snapshot_diff, BEFORE, AFTER),
}
