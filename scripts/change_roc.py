"""Studies of ``diff``: ROC curves, false alarms, exact recoveries and speed.

python scripts/change_roc.py roc|null|power|speed [--runs N]
"""

import argparse
import time
from dataclasses import replace
from itertools import combinations

import numpy as np

from streamising import diff
from streamising.difference.direct import compute_direct_path
from streamising.model import Metropolis, from_matrix, lattice, random_regular, simulate

NORMS = (None, "l1", "group", "node")
FALSE_POSITIVE_RATES = (0.002, 0.01, 0.05, 0.2)


def sample_gibbs(couplings, row_count, rng, sweep_count=30):
    """Return independent snapshots. Each row comes from a separate Gibbs chain."""
    couplings = couplings.astype(np.float32)
    spins = rng.choice(np.float32([-1, 1]), (len(couplings), row_count))
    for _ in range(sweep_count):
        for site, weights in enumerate(couplings):
            spins[site] = np.where(2 * rng.random(row_count) - 1 < np.tanh(weights @ spins), 1, -1)
    return spins.T.astype(np.int8)


def sample_polled(model, row_count, step, rng):
    times, site_ids, states = simulate(model, row_count * step + 20, seed=rng)
    sample_times = 20 + step * np.arange(row_count)
    site_masks = (site_ids == site for site in range(model.size))
    return np.column_stack(
        [states[k][np.searchsorted(times[k], sample_times) - 1] for k in site_masks]
    )


def build_dense_couplings(site_count, rng):
    """Return a coupling matrix in which half of all pairs are coupled."""
    upper = (
        np.triu(rng.choice([-1, 0, 0, 1], (site_count, site_count)), 1) * 0.9 / np.sqrt(site_count)
    )
    return upper + upper.T


def build_sparse_model(site_count, coupling, rng):
    return random_regular(site_count, 3, coupling, seed=rng).with_random_signs(rng)


def build_blocks(site_count):
    return [list(range(first, first + 5)) for first in range(0, site_count, 5)]


def build_change(kind, site_count, magnitude, rng):
    if kind == "l1":
        pairs = rng.permutation(list(combinations(range(site_count), 2)))[:6]
    elif kind == "group":
        pairs = list(combinations(build_blocks(site_count)[rng.integers(site_count // 5)], 2))
    else:
        hub, *others = rng.permutation(site_count)
        pairs = [(hub, other) for other in others[: min(site_count // 3, 12)]]
    change = np.zeros((site_count, site_count))
    for a, b in pairs:
        change[a, b] = change[b, a] = magnitude * rng.choice([-1, 1])
    return change


def fit_pseudo_likelihood(spins, strength):
    """Fit the couplings by an L1-penalised logistic regression of each site on all others."""
    spins = spins.astype(np.float32)
    step = len(spins) / np.linalg.eigvalsh(spins.T @ spins)[-1]
    fitted = extrapolated = np.zeros((spins.shape[1],) * 2, np.float32)
    for k in range(60):
        gradient = spins.T @ (np.tanh(spins @ extrapolated) - spins) / len(spins)
        unthresholded = extrapolated - step * (gradient + gradient.T) / 2
        updated = np.sign(unthresholded) * np.maximum(abs(unthresholded) - step * strength, 0)
        np.fill_diagonal(updated, 0)
        fitted, extrapolated = updated, updated + k / (k + 3) * (updated - fitted)
    return fitted


def rank_by_direct_path(before, after, norm):
    """Return the area under each pair's path, which is large if it enters early and grows."""
    blocks = build_blocks(before.shape[1]) if norm == "group" else []
    path, _ = compute_direct_path(before, after, norm, blocks, min_strength=0.25, step_count=10)
    return sum(step.strength**2 * abs(step.couplings) for step in path)


def compute_roc(ranking, change):
    """Return the AUC, followed by the recall at each of ``FALSE_POSITIVE_RATES``."""
    upper = np.triu_indices(len(change), 1)
    scores, is_changed = ranking[upper], change[upper] != 0
    positives, negatives = scores[is_changed, None], scores[~is_changed]
    area = (positives > negatives).mean() + (positives == negatives).mean() / 2
    return [
        area,
        *((positives > np.quantile(negatives, 1 - rate)).mean() for rate in FALSE_POSITIVE_RATES),
    ]


def run_roc_study(run_count, site_count=40):
    print("change | rows | method | AUC | recall at false positive rates", *FALSE_POSITIVE_RATES)
    for kind in NORMS[1:]:
        for row_count in (300, 1500):
            rng, curves = np.random.default_rng(row_count), {}
            for _ in range(run_count):
                couplings, change = (
                    build_dense_couplings(site_count, rng),
                    build_change(kind, site_count, 0.2, rng),
                )
                before, after = (
                    sample_gibbs(a, row_count, rng) for a in (couplings, couplings + change)
                )
                rankings = {"direct": rank_by_direct_path(before, after, kind)}
                for scale in (0.1, 0.5, 1.5):
                    strength = scale / row_count**0.5
                    fits = [fit_pseudo_likelihood(spins, strength) for spins in (before, after)]
                    rankings[scale] = abs(fits[1] - fits[0])
                for name, ranking in rankings.items():
                    curves.setdefault(name, []).append(compute_roc(ranking, change))
            means = {name: np.mean(values, axis=0) for name, values in curves.items()}
            direct = means.pop("direct")
            # The baseline uses the penalty with the highest mean AUC.
            for name, row in (
                ("direct", direct),
                ("fit both", max(means.values(), key=lambda r: r[0])),
            ):
                print(
                    f"| {kind} | {row_count} | {name} |", " | ".join(f"{x:.2f}" for x in row), "|"
                )


def simulate_bursty(site_count, duration, rng):
    """Simulate independent sensors that alternate between long idle intervals and bursts."""
    times, names, states = [], [], []
    for site in range(site_count):
        count = int(duration)
        gaps = rng.exponential(np.where(rng.random(count) < 0.06, 30, 0.1))
        site_times = np.append(0, gaps.cumsum())
        site_times = site_times[site_times < duration]
        times.append(site_times)
        names.append(np.full(len(site_times), site))
        states.append(np.arange(len(site_times)) % 2)
    order = np.argsort(np.concatenate(times), kind="stable")
    return tuple(np.concatenate(column)[order] for column in (times, names, states))


def build_null_generators(rng):
    """Return, by case name, a function that generates two recordings with equal couplings."""
    model, strong, slow = (
        build_sparse_model(20, 0.4, rng),
        build_sparse_model(20, 1.2, rng),
        lattice((4, 5), 0.6),
    )
    fields, clocks = rng.uniform(-0.8, 0.8, 20), rng.uniform(0.3, 3, 20)
    shifted = replace(model, fields=fields, clocks=clocks)
    rarely_on, couplings = replace(model, fields=-1.6), build_dense_couplings(20, rng)

    def build_log_generator(before, after, durations=(1000, 1000)):
        return lambda: [
            simulate(m, duration, seed=rng)
            for m, duration in zip((before, after), durations, strict=True)
        ]

    def build_snapshot_generator(before, after, step, row_counts=(2000, 2000)):
        return lambda: [
            sample_polled(m, row_count, step, rng)
            for m, row_count in zip((before, after), row_counts, strict=True)
        ]

    return {
        "logs": build_log_generator(model, model),
        "logs, couplings of 1.2": build_log_generator(strong, strong, (3000, 3000)),
        "logs, slow lattice": build_log_generator(slow, slow, (2000, 2000)),
        "logs, 50 times as long": build_log_generator(strong, strong, (10_000, 200)),
        "logs, new fields and clocks": build_log_generator(model, shifted),
        "logs, Glauber then Metropolis": build_log_generator(
            model, replace(model, dynamics=Metropolis())
        ),
        "logs, bursty": lambda: (simulate_bursty(20, 1000, rng), simulate_bursty(20, 300, rng)),
        "snapshots, dense": lambda: (
            sample_gibbs(couplings, 2000, rng),
            sample_gibbs(couplings, 200, rng),
        ),
        "snapshots, new fields": build_snapshot_generator(model, shifted, 2),
        "snapshots, rarely on": build_snapshot_generator(rarely_on, rarely_on, 2, (4000, 400)),
        "snapshots, slow lattice": build_snapshot_generator(slow, slow, 0.5),
        "snapshots, 20 to a flip": build_snapshot_generator(model, model, 0.1),
    }


def build_groups(norm, site_count):
    return (
        dict(zip("abcdefgh", build_blocks(site_count), strict=False)) if norm == "group" else None
    )


def run_null_study(run_count, norms, name_filter):
    print("runs with any changed coupling, for", *norms)
    for name, generate_pair in build_null_generators(np.random.default_rng(1)).items():
        if name_filter not in name:
            continue
        alarm_counts = np.zeros(len(norms), int)
        for _ in range(run_count):
            pair = generate_pair()
            alarm_counts += [
                bool(diff(*pair, norm=n, groups=build_groups(n, 20)).changes) for n in norms
            ]
        print(f"| {name} |", " | ".join(map(str, alarm_counts)), "|", flush=True)


def run_power_study(run_count, site_count=20):
    print("input | change | recall, false pairs and exact runs for: default, norm, direct alone")
    for input_kind in ("logs", "snapshots"):
        for kind in NORMS[1:]:
            rng, totals = np.random.default_rng(2), np.zeros((3, 3))
            for _ in range(run_count):
                couplings = build_sparse_model(site_count, 0.4, rng).coupling_matrix()
                change = build_change(kind, site_count, 0.4, rng)
                pair = [
                    simulate(from_matrix(a), 2000, seed=rng)
                    if input_kind == "logs"
                    else sample_gibbs(a, 2000, rng)
                    for a in (couplings, couplings + change)
                ]
                norm_result = diff(*pair, norm=kind, groups=build_groups(kind, site_count))
                selections = [{(c.a, c.b) for c in r.changes} for r in (diff(*pair), norm_result)]
                selections.append({(a, b) for a, b, _ in norm_result.direct.steps[-1].selected})
                true_pairs = set(map(tuple, np.argwhere(np.triu(change)).tolist()))
                totals += [
                    [
                        len(pairs & true_pairs) / len(true_pairs),
                        len(pairs - true_pairs),
                        pairs == true_pairs,
                    ]
                    for pairs in selections
                ]
            cells = [
                f"{recall_sum / run_count:.0%}, {false_count:.0f}, {exact_count:.0f}"
                for recall_sum, false_count, exact_count in totals
            ]
            print(f"| {input_kind} | {kind} |", " | ".join(cells), "|", flush=True)


def run_speed_study(site_count=200, row_count=100_000):
    rng = np.random.default_rng(3)
    diff(*(sample_gibbs(build_dense_couplings(5, rng), 100, rng) for _ in range(2)))  # JIT warm-up
    couplings, change = (
        build_dense_couplings(site_count, rng),
        build_change("l1", site_count, 0.3, rng),
    )
    before, after = (sample_gibbs(a, row_count, rng, 4) for a in (couplings, couplings + change))
    for norm in NORMS:
        start = time.process_time()
        changes = diff(before, after, norm=norm, groups=build_groups(norm, site_count)).changes
        true_count = sum(change[c.a, c.b] != 0 for c in changes)
        cpu_seconds = time.process_time() - start
        false_count = len(changes) - true_count
        print(
            f"{norm}: {cpu_seconds:.1f} s of CPU, {true_count} of 6 detected, {false_count} false"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["roc", "null", "power", "speed"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--default-only", action="store_true", help="null: skip the norms")
    parser.add_argument("--only", default="", help="null: filter the cases by this substring")
    options = parser.parse_args()
    norms = NORMS[:1] if options.default_only else NORMS
    {
        "roc": lambda: run_roc_study(options.runs),
        "null": lambda: run_null_study(options.runs, norms, options.only),
        "power": lambda: run_power_study(options.runs),
        "speed": run_speed_study,
    }[options.study]()


if __name__ == "__main__":
    main()
