"""Measure the effect of ``--run device_id`` on the arrows between alarm types.

Usage: python scripts/alarm_runs.py [SEED_COUNT]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DEVICE_COUNT, TYPE_COUNT, DURATION = 10, 8, 500_000.0
TRUE_ARROWS = (0, 2), (0, 3), (1, 3), (1, 4), (2, 5), (3, 6), (4, 7), (5, 7)
COLUMNS = "--site alarm_id --start start --end end"


def write_alarms(path, remote_arrow_count, seed):
    """Write a log in which ``remote_arrow_count`` arrows raise their alarm on the next device."""
    rng, starts, devices = np.random.default_rng(seed), [], []
    remote_arrows = {TRUE_ARROWS[k] for k in rng.permutation(len(TRUE_ARROWS))[:remote_arrow_count]}
    for target in range(TYPE_COUNT):
        count = 300 if target < 2 else 100
        starts.append(rng.uniform(0, DURATION, count))
        devices.append(rng.integers(DEVICE_COUNT, size=count))
        for source in (a for a, b in TRUE_ARROWS if b == target):
            is_cause = rng.random(len(starts[source])) < 0.6
            delays = rng.uniform(5, 30) * rng.lognormal(0, 0.2, is_cause.sum())
            offset = (source, target) in remote_arrows
            starts[target] = np.append(starts[target], starts[source][is_cause] + delays)
            new_devices = (devices[source][is_cause] + offset) % DEVICE_COUNT
            devices[target] = np.append(devices[target], new_devices)
    rows = sorted(
        (start, start + rng.exponential(40), alarm, device)
        for alarm in range(TYPE_COUNT)
        for start, device in zip(starts[alarm], devices[alarm], strict=True)
    )
    lines = [f"{start:.3f},{end:.3f},{alarm},{device}\n" for start, end, alarm, device in rows]
    path.write_text("start,end,alarm_id,device_id\n" + "".join(lines))


def measure_f1(path, options):
    """Return the F1 of the confirmed arrows that ``replay`` finds with ``options``."""
    command = [sys.executable, "-m", "streamising", "replay", path, "--json", *options.split()]
    arrows = json.loads(subprocess.check_output(command))["arrows"]
    pairs = {(int(x["source"]), int(x["target"])) for x in arrows if x["confirmed"]}
    return 2 * len(pairs.intersection(TRUE_ARROWS)) / (len(pairs) + len(TRUE_ARROWS))


def main(seed_count):
    print("| Arrows that cross devices | F1 with `--run device_id` | F1 without |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "alarms.csv"
        for remote_arrow_count in (0, 4, 8):
            scores = []
            for seed in range(seed_count):
                write_alarms(path, remote_arrow_count, seed)
                scores.append([measure_f1(path, COLUMNS + x) for x in (" --run device_id", "")])
            with_runs, without_runs = np.mean(scores, axis=0)
            print(f"| {remote_arrow_count} of 8 | {with_runs:.2f} | {without_runs:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
