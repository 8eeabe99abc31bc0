"""``denoise`` and the live filter. scripts/denoise_quality.py measures their accuracy."""

import json

from benchmark.case import Case
from benchmark.groups.replay import score_json_edges
from benchmark.inputs import SystemRecipe
from benchmark.log_files import LogRecipe
from benchmark.measurement import call_blocking, measure_block, measure_command
from streamising.denoising import BeliefFilter, ErrorRates, NoisyModel
from streamising.live.beliefs import warm_up_filter

GLITCH_RATES = 0.05, 0.5


def measure_denoise_command(log):
    result, output = measure_command("denoise", log.path, "--out=clean.csv", "--json")
    result.site_count, result.report_count = log.feed.size
    return score_json_edges(result, log.feed, json.loads(output)["edges"])


def measure_live_filter(feed):
    warm_up_filter()
    error_rates = dict.fromkeys(feed.model.sites, ErrorRates(*GLITCH_RATES))
    with measure_block(*feed.size) as result:
        belief_filter = BeliefFilter(NoisyModel(feed.model, error_rates))
        for chunk in feed.read_named_chunks(10_000):
            call_blocking(result, belief_filter.observe_many, *chunk)
    return result


CASES = {
    "command": Case(
        measure_denoise_command,
        LogRecipe(SystemRecipe(30, 4e4, coupling=0.6, glitch_rates=GLITCH_RATES)),
    ),
    "filter": Case(
        measure_live_filter, SystemRecipe(100, 1.5e6, degree=4, glitch_rates=GLITCH_RATES)
    ),
}
