"""Inject each kind of fault into one sensor of 100, and measure how it is reported."""

import argparse

import numpy as np

from streamising import Estimator
from streamising.model import random_regular, simulate

FAULT_START, FAULT_STOP, DURATION = 3000, 5000, 6500
FAULTS = ("stuck", "inverted", "chattering", "cut loose")


def inject_fault(reports, site, fault, rng, start=FAULT_START, stop=FAULT_STOP):
    """Corrupt the readings of ``site`` from ``start`` to ``stop``. The dynamics are unchanged."""
    times, sites, states = reports
    is_site, is_during = sites == site, (times > start) & (times < stop)
    flip_times = {
        "stuck": [],
        "inverted": [start, *times[is_site & is_during]],
        "chattering": [*times[is_site & is_during], *rng.uniform(start, stop, 3 * (stop - start))],
        "cut loose": rng.uniform(start, stop, (is_site & is_during).sum()),
    }[fault]
    start_state, stop_state = (states[is_site & (times <= time)][-1] for time in (start, stop))
    readings = np.append((start_state + 1 + np.arange(len(flip_times))) % 2, stop_state)
    is_kept, fault_times = ~(is_site & is_during), np.append(np.sort(flip_times), stop)
    columns = (times, fault_times), (sites, np.full(len(fault_times), site)), (states, readings)
    times, sites, states = (np.append(old[is_kept], new) for old, new in columns)
    order = np.argsort(times, kind="stable")
    return times[order], sites[order], states[order]


def run_trial(fault, seed):
    """Return the checks by name, the delays of the start and the end, and the reported events."""
    rng = np.random.default_rng(seed)
    model = random_regular(100, 3, 0.4, fields=rng.uniform(-0.3, 0.3, 100), seed=rng)
    model, site = model.with_random_signs(rng), int(rng.integers(100))
    estimator = Estimator()
    reports = inject_fault(simulate(model, DURATION, seed=rng), site, fault, rng)
    updates = estimator.observe_many(*reports) + estimator.flush()
    true_edges, events = {frozenset(edge[:2]) for edge in model.edges}, estimator.graph().events
    anomalies = [update for update in events if update.anomaly and update.site == site]
    return (
        {
            "correct site": bool(events) and events[0] in anomalies,
            "correct kind": bool(anomalies) and anomalies[0].anomaly.what == fault,
            "only start and end": len(events) == len(anomalies) == 2,
            "no false edge": all(
                frozenset((u.a, u.b)) in true_edges for u in updates if u.kind == "confirmed"
            ),
            "exact graph": {frozenset((edge.a, edge.b)) for edge in estimator.graph().edges}
            == true_edges,
        },
        (
            anomalies[0].time - FAULT_START if anomalies else np.inf,
            anomalies[1].time - FAULT_STOP if anomalies[1:] else np.inf,
        ),
        events,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for fault in FAULTS:
        runs = [run_trial(fault, options.seed + k) for k in range(options.runs)]
        summary = ", ".join(f"{name} {sum(run[0][name] for run in runs)}" for name in runs[0][0])
        start_delay, end_delay = np.median([run[1] for run in runs], axis=0)
        print(
            f"{fault}: of {len(runs)} runs, {summary}; "
            f"median delay {start_delay:.0f} for the start, {end_delay:.0f} for the end"
        )
        for checks, _, events in runs:
            if not all(checks.values()):
                print("   ", *(f"[{update.time:.0f}] {update.sentence}." for update in events))


if __name__ == "__main__":
    main()
