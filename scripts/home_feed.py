"""A simulated home with two residents, irregular days, weekends, absences and guests."""

from collections import defaultdict

import numpy as np

DAY, HOUR, MONDAY = 86_400, 3600, 1_709_510_400
ROOM_WEIGHTS = {"hall": 3, "kitchen": 4, "living": 4, "bath": 1.5, "bed": 1.5, "office": 1}
ROOM_WEIGHTS |= {"guest": 0.05}


def add_visit(rng, pulses, room, time):
    """Add the pulses of one stay in ``room``, and return its end."""
    if rng.random() < 0.8:
        pulses["hall"].append((time, time + rng.uniform(5, 30)))
    time += rng.uniform(2, 8)
    end = time + rng.lognormal(6.5 if room in ("living", "office") else 4.7, 1.1)
    if room in ("kitchen", "bath") and not 9 < time / HOUR % 24 < 17:
        pulses[f"{room} light"].append((time + rng.uniform(0.3, 0.6), end + 120))
    if room == "living" and end - time > 1200 and rng.random() < 0.6:
        pulses["tv"].append((time + 30, end))
    while time < end:
        pulses[room].append((time, time + rng.uniform(5, 30)))
        if room == "living" and rng.random() < 0.7:
            pulses["sofa"].append((time + rng.uniform(-2, 2), time + 20))
        if room == "kitchen" and rng.random() < 0.2:
            pulses["fridge door"].append((time + 3, time + 3 + rng.exponential(10)))
        time += 10 + rng.lognormal(3.3, 1.1)
    return time


def add_day(rng, pulses, day, is_guest):
    """Add one person's day. The preference for each room varies between days."""
    weights = np.array(list(ROOM_WEIGHTS.values())) * rng.lognormal(0, 0.5, len(ROOM_WEIGHTS))
    is_weekend = day % 7 >= 5
    weights[-2] *= 1 if is_weekend else 3 * (rng.random() < 0.4) + 0.1
    weights[-3:] = [0, 0, 3] if is_guest else weights[-3:]
    if is_weekend or rng.random() < 0.2:
        periods = [rng.normal([9, 23.5], [1, 0.7])]
    else:
        periods = [rng.normal([6.7, 8.2], 0.3), rng.normal([17.5, 23], [1, 0.5])]
    for first_hour, last_hour in periods:
        time = day * DAY + first_hour * HOUR
        if first_hour > 12:
            pulses["front door"].append((time - 1, time + rng.lognormal(2, 0.8)))
        while time < day * DAY + last_hour * HOUR:
            room = list(ROOM_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())]
            time = add_visit(rng, pulses, room, time)
        if last_hour < 12:
            pulses["front door"].append((time, time + rng.lognormal(2, 0.8)))


def add_appliances(rng, pulses, day_count):
    time = 0.0
    while time < day_count * DAY:
        time += rng.normal(3300, 300)
        pulses["compressor"].append((time, time + rng.normal(900, 100)))
    time, demands = 0.0, rng.lognormal(0, 0.6, day_count)
    while time < day_count * DAY:
        pulses["boiler"].append((time, time + rng.gamma(3, 200)))
        time += 900 + rng.gamma(2, 2000) / demands[int(time / DAY)] * (
            1 + 3 * (time % DAY < 6 * HOUR)
        )
    for site, count, duration in (("washer", 9, 5000), ("window", 20, 3000), ("smoke", 1, 60)):
        starts = rng.integers(0, day_count, count) * DAY + rng.uniform(9, 21, count) * HOUR
        pulses[site] = [(start, start + duration * rng.lognormal(0, 0.5)) for start in starts]


def simulate_pulses(seed, day_count=30):
    """Return each site's on periods. Each resident is away for some days, in half of the homes
    both at once, and a guest stays for three.
    """
    rng, pulses = np.random.default_rng(seed), defaultdict(list)
    *departures, arrival = rng.integers(3, day_count, 3)
    for departure in departures if seed % 2 else [departures[0]] * 2:
        for day in set(range(day_count)) - set(range(departure, departure + 4)):
            add_day(rng, pulses, day, is_guest=False)
    for day in range(arrival, arrival + 3):
        add_day(rng, pulses, day, is_guest=True)
    add_appliances(rng, pulses, day_count)
    return {
        site: [p for p in periods if 0 < p[0] < p[1] < day_count * DAY]
        for site, periods in pulses.items()
    }


def list_reports(pulses):
    """Return times, sites and states. Overlapping periods of a site merge."""
    rows = []
    for site, periods in pulses.items():
        rows.append((0.0, site, 0))
        for start, end in sorted(periods):
            if start > rows[-1][0]:
                rows += [(start, site, 1), (end, site, 0)]
            rows[-1] = (max(end, rows[-1][0]), site, 0)
    times, sites, states = zip(*sorted(rows), strict=True)
    return MONDAY + np.array(times), np.array(sites), np.array(states)
