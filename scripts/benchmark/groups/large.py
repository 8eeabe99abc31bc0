"""Cases that take minutes each, and together write about 15 GB of temporary files."""

import time

import numpy as np

from benchmark.case import Case
from benchmark.groups import mqtt, replay, web
from benchmark.groups.estimator import measure_batches
from benchmark.inputs import ScaledNumber, SystemRecipe
from benchmark.log_files import LogRecipe

FALSE_CANDIDATES_PER_EDGE = 3


def measure_with_candidates(feed):
    site_count, true_edges = feed.model.size, feed.model.pairs
    rng, pairs = np.random.default_rng(0), set(map(tuple, true_edges.tolist()))
    while missing_count := (1 + FALSE_CANDIDATES_PER_EDGE) * len(true_edges) - len(pairs):
        new_pairs = np.sort(rng.integers(site_count, size=(missing_count, 2))).tolist()
        pairs.update((a, b) for a, b in new_pairs if a != b)
    candidates = sorted(pairs)
    del pairs, new_pairs
    batch_end_times = []
    result = measure_batches(
        feed,
        on_updates=lambda _: batch_end_times.append(time.perf_counter()),
        candidates=candidates,
    )
    second_half_seconds = batch_end_times[-2] - batch_end_times[len(batch_end_times) // 2]
    rate = feed.report_count / 2 / second_half_seconds
    result.notes = f"{rate / 1e6:.1f}M per second in the second half, without the last flush"
    return result


def measure_flips_to_confirm(feed, **settings):
    updates = []
    result = measure_batches(feed, on_updates=updates.extend, **settings)
    true_edges, confirmed = feed.get_true_edges(), set()
    result.notes = "99% of the true edges were never confirmed"
    for update in updates:
        if update.kind == "retracted":
            confirmed.discard(feed.get_edge_key(update.a, update.b))
        elif (
            update.kind == "confirmed"
            and (edge := feed.get_edge_key(update.a, update.b)) in true_edges
        ):
            confirmed.add(edge)
        if len(confirmed) >= 0.99 * len(true_edges):
            report_count = sum(
                np.count_nonzero(chunk.times <= update.time) for chunk in feed.read_chunks()
            )
            flip_count = report_count - feed.model.size
            result.notes = f"99% of the true edges after {flip_count:,} flips"
            break
    return result


def build_long_case(*arguments, **settings):
    return Case(*arguments, timeout=3600, **settings)


CASES = {
    "20000-sites": build_long_case(measure_batches, SystemRecipe(20_000, 20_000 * 700)),
    "candidates-1000": build_long_case(
        measure_with_candidates, SystemRecipe(100_000, 100_000 * 1000)
    ),
    "candidates-4000": build_long_case(
        measure_with_candidates, SystemRecipe(100_000, 100_000 * 4000)
    ),
    "pairs-exact": build_long_case(measure_flips_to_confirm, SystemRecipe(3000, 3000 * 2000)),
    "pairs-by-blocks": build_long_case(
        measure_flips_to_confirm, SystemRecipe(3000, 3000 * 2000), pair_memory=8_000_000
    ),
    "replay-csv": build_long_case(replay.measure_scored_replay, LogRecipe(SystemRecipe(100, 20e6))),
    "replay-parquet": build_long_case(
        replay.measure_scored_replay, LogRecipe(SystemRecipe(100, 20e6), "plain.parquet")
    ),
    "replay-100m-rows": build_long_case(
        replay.measure_scored_replay, LogRecipe(SystemRecipe(100, 100e6))
    ),
    "mqtt-endurance": build_long_case(
        mqtt.measure_endurance, SystemRecipe(100, 200e6), window=100_000
    ),
    "web-no-pages": build_long_case(web.measure_without_pages, SystemRecipe(1000, 3e6)),
    "web-ten-pages": build_long_case(web.measure_with_pages, SystemRecipe(1000, 3e6)),
    "web-memory": build_long_case(
        web.measure_page_memory, SystemRecipe(1000, 1e6), ScaledNumber(120)
    ),
}
