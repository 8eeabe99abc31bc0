"""Measure how often ``explain_flip`` ranks the injected cause of an alarm first, and in the top 3.

Each alarm is explained one second after it turns on, from the reports up to then. Half of the
plants have timestamps that are late by up to 0.25 s.
"""

import argparse
import math
from collections import defaultdict

import numpy as np
from plant_faults import FAULT_KINDS, simulate_plant

from streamising import Estimator


def rank_causes(seed):
    """Yield each fault's kind, the rank of its cause, and the first root cause's probability."""
    (times, sites, states), faults = simulate_plant(seed, jitter=0.25 * (seed % 2))
    estimator, start = Estimator(), 0
    for fault in faults:
        stop = times.searchsorted(fault.time + 1, "right")
        estimator.observe_many(times[start:stop], sites[start:stop].tolist(), states[start:stop])
        estimator.flush()
        causes, start = estimator.explain_flip(fault.alarm).root_causes, stop
        ranks = (rank for rank, cause in enumerate(causes) if cause.site == fault.cause)
        yield fault.kind, next(ranks, math.inf), causes[0].probability


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=100)
    options, groups = parser.parse_args(), defaultdict(list)
    for seed in range(options.seed, options.seed + options.runs):
        for kind, rank, probability in rank_causes(seed):
            for group in (kind, "all", *["stated above 90%"] * (probability > 0.9)):
                groups[group].append(rank)
    print("| Faults | Alarms | First | In the top three |\n|---|---|---|---|")
    for group in (*FAULT_KINDS, "all", "stated above 90%"):
        ranks = np.array(groups[group])
        print(f"| {group} | {len(ranks)} | {np.mean(ranks < 1):.0%} | {np.mean(ranks < 3):.0%} |")


if __name__ == "__main__":
    main()
