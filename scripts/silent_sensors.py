"""Measure false alerts in ordinary months of a simulated home, and the detection of sensor faults.

The sensor chatters for an hour on day 12,
and reports nothing for nine days from midnight of day 17.
"""

import argparse

import numpy as np
from home_feed import DAY, HOUR, MONDAY, list_reports, simulate_pulses

from streamising import Estimator

DEAD_SITES = "hall", "kitchen", "living", "bath", "bed", "compressor", "sofa", "fridge door"
START, END = 17 * DAY, 26 * DAY
CHATTER_START, CHATTER_FLIP_COUNT = 12.5 * DAY, 1200


def list_alerts(pulses):
    estimator = Estimator()
    updates = estimator.observe_many(*list_reports(pulses)) + estimator.flush()
    return [update for update in updates if update.change or update.anomaly]


def add_chatter(periods, seed):
    end = CHATTER_START + HOUR
    times = np.sort(np.random.default_rng(seed).uniform(CHATTER_START, end, CHATTER_FLIP_COUNT))
    other_periods = [period for period in periods if period[1] < CHATTER_START or period[0] > end]
    return [*other_periods, *map(tuple, times.reshape(-1, 2))]


def measure_delay(alerts, site, kind, time, *, is_end=False):
    """Return the time from ``time`` until the start or end of an anomaly is reported."""
    anomalies = (u for u in alerts if u.site == site and u.anomaly and u.anomaly.what == kind)
    delays = (u.time - MONDAY - time for u in anomalies if bool(u.anomaly.until) == is_end)
    return min((delay for delay in delays if delay > 0), default=np.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    options, false_count, delays, chatter_delays = parser.parse_args(), 0, [], []
    for seed in range(options.seed, options.seed + options.runs):
        pulses, site = simulate_pulses(seed), DEAD_SITES[seed % len(DEAD_SITES)]
        alerts = list_alerts(pulses)
        false_count += bool(alerts)
        for alert in alerts:
            print(f"Seed {seed}, day {(alert.time - MONDAY) / DAY:.1f}: {alert.sentence}")
        pulses[site] = [period for period in pulses[site] if not START < period[0] < END]
        alerts = list_alerts(pulses | {site: add_chatter(pulses[site], seed)})
        delays.append(measure_delay(alerts, site, "stuck", START))
        start_delay = measure_delay(alerts, site, "chattering", CHATTER_START)
        end_delay = measure_delay(alerts, site, "chattering", CHATTER_START + HOUR, is_end=True)
        chatter_delays.append((start_delay, end_delay))
        print(f"Seed {seed}: {site} is reported after {delays[-1] / HOUR:.0f} h")
    print(f"Ordinary months with an alert: {false_count} of {options.runs}")
    print(f"Dead sensors reported: {np.isfinite(delays).sum()} of {options.runs}")
    print(f"Median delay: {np.median(delays) / HOUR:.0f} h")
    print(f"Chatter reported: {np.isfinite(chatter_delays).all(axis=1).sum()} of {options.runs}")
    start_delay, end_delay = np.median(chatter_delays, axis=0) / 60
    print(f"Median delay: {start_delay:.0f} min for the start, {end_delay:.0f} min for the end")


if __name__ == "__main__":
    main()
