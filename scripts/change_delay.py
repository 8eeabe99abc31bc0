"""Compare the detection delay for a changed coupling with River's ADWIN (pip install river).

ADWIN receives each pair's spin product, sampled at a fixed step. Each step uses the largest delta
at which at most 5% of the runs raise a false alarm before the change. The best step is reported.
"""

import argparse
from itertools import combinations

import numpy as np
from river.drift import ADWIN

from streamising import Estimator
from streamising.model import Schedule, from_matrix, random_regular, simulate

SITE_COUNT, CHANGE_TIME, DURATION = 30, 4000, 7000
STEPS, DELTAS = (2.0, 5.0), (1.0, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-13)
COUPLING_FACTORS = {"reverses": -1.0, "vanishes": 0.0, "appears": None}


def simulate_change(factor, seed):
    model = random_regular(SITE_COUNT, 3, 0.4, seed=seed).with_random_signs(seed)
    matrix = np.zeros((SITE_COUNT, SITE_COUNT))
    for a, b, coupling in model.edges:
        matrix[a, b] = matrix[b, a] = coupling
    eligible_pairs = np.argwhere(np.triu((matrix == 0) == (factor is None), 1))
    a, b = np.random.default_rng(seed).choice(eligible_pairs).tolist()
    matrix[a, b] = matrix[b, a] = 0.4 if factor is None else factor * matrix[a, b]
    schedule = Schedule(model, {CHANGE_TIME: from_matrix(matrix)})
    return (a, b), simulate(schedule, DURATION, seed=seed)


def sample_states(reports, step):
    times, sites, states = reports
    sample_times = np.arange(step, DURATION, step)
    return [
        states[sites == k][np.searchsorted(times[sites == k], sample_times) - 1]
        for k in range(SITE_COUNT)
    ]


def iterate_adwin_alarms(states_a, states_b, step, delta):
    detector = ADWIN(delta, clock=4)
    for count, agreement in enumerate((states_a == states_b).astype(float).tolist(), 1):
        detector.update(agreement)
        if detector.drift_detected:
            yield count * step


def raises_false_alarm(rows, step, delta):
    rows_before_change = [row[: int(CHANGE_TIME / step) - 1] for row in rows]
    return any(
        any(iterate_adwin_alarms(*pair, step, delta))
        for pair in combinations(rows_before_change, 2)
    )


def find_max_delta(runs, step):
    tables = [sample_states(reports, step) for _, reports in runs]
    for delta in DELTAS:
        alarm_count = 0
        for rows in tables:
            alarm_count += raises_false_alarm(rows, step, delta)
            if alarm_count > len(runs) / 20:
                break
        else:
            return delta, alarm_count
    raise SystemExit(f"ADWIN raises false alarms at every delta with a step of {step}.")


def measure_adwin_delay(pair, reports, step, delta):
    rows = sample_states(reports, step)
    alarms = iterate_adwin_alarms(rows[pair[0]], rows[pair[1]], step, delta)
    return next((time - CHANGE_TIME for time in alarms if time > CHANGE_TIME), np.inf)


def measure_estimator_delay(pair, reports):
    """Return the detection delay for ``pair``, and whether any false alarm was raised."""
    changes = [update for update in Estimator().observe_many(*reports) if update.kind == "changed"]
    delays = [
        u.time - CHANGE_TIME for u in changes if {u.a, u.b} == set(pair) and u.time > CHANGE_TIME
    ]
    return min(delays, default=np.inf), len(changes) > len(delays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    run_count = parser.parse_args().runs
    runs = {
        name: [simulate_change(factor, k) for k in range(run_count)]
        for name, factor in COUPLING_FACTORS.items()
    }
    deltas = {step: find_max_delta(runs["vanishes"], step) for step in STEPS}
    for step, (delta, alarm_count) in deltas.items():
        print(
            f"ADWIN at step {step}: delta {delta:g}, false alarms in {alarm_count}/{run_count} runs"
        )
    for name, case_runs in runs.items():
        delays, false_alarms = np.array([measure_estimator_delay(*run) for run in case_runs]).T
        adwin_delay = min(
            np.median([measure_adwin_delay(*run, step, delta) for run in case_runs])
            for step, (delta, _) in deltas.items()
        )
        print(
            f"{name}: median delay {np.median(delays):.0f}, ADWIN {adwin_delay:.0f}; "
            f"streamising's false alarms in {false_alarms.sum():.0f} of {run_count} runs"
        )


if __name__ == "__main__":
    main()
