"""The definitions of the cycle statistics, and the kernel that counts their patterns.

A pattern is the order in which two sites i and j make a few consecutive flips of the pair, all
within a span of time. A backward scan adds it at its last flip, and a forward scan removes it at
its first flip. The counts therefore cover exactly the patterns inside the retained flips.
"""

from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from streamising.common.arrays import Codes, Floats, Ints
from streamising.common.states import ON
from streamising.eventlog.log import FLIP_BIT, SITE_SHIFT
from streamising.numerics.jit import inline_kernel, inner_kernel, kernel

# Lag weights are integer multiples of 1 / LAG_STEPS, so that subtracting them is exact.
LAG_STEPS = 64
Count = TypeVar("Count", float, Floats)


class Statistic(NamedTuple):
    patterns: tuple[str, ...]
    """Three patterns form a square, n₁ − 2 n₂ + n₃. One is summed with the sign of x_i x_j."""
    dwells_in_span: float
    """The default span, in mean dwell times of the median site."""
    on_grid: bool = False

    @property
    def is_signed(self) -> bool:
        return len(self.patterns) == 1


_DEGREE_8 = ("iijjiijj", "iijjjiij", "jiijjiij")
STATISTICS = {
    "s2": Statistic(("ij",), 0.3),
    "degree5": Statistic(("iiiij", "iijii", "jiiii"), 0.3),
    "degree8": Statistic(_DEGREE_8, 0.9),
    "degree8-grid": Statistic(_DEGREE_8, 1.2, on_grid=True),
}


@cache
def _build_slots(statistic: Statistic, direction: int) -> Ints:
    """Map each sequence to 2 × its pattern's index, plus 1 if the scanning site is j; or to −1.

    A sequence is a leading 1, then one bit per scanned flip: 1 for a flip of the partner.
    """
    slots = np.full(2 << len(statistic.patterns[0]), -1)
    for index, pattern in enumerate(statistic.patterns):
        letters = pattern[::direction]
        sequence = int("1" + "".join(str(int(letter != letters[0])) for letter in letters), 2)
        slots[sequence] = 2 * index + (letters[0] == "j" and not statistic.is_signed)
    return slots


@inner_kernel
def _fills_grid(
    times: Floats, codes: Codes, index: int, partner: int, span: float, cell_count: int
) -> bool:
    """Return whether the pair flips exactly once in each cell of the window around ``index``."""
    window, site, start, flip_count = times[index] // span, codes[index] >> SITE_SHIFT, index, 0
    while start > 0 and times[start - 1] // span == window:
        start -= 1
    for k in range(start, len(times)):
        if times[k] // span != window:
            break
        if codes[k] >> SITE_SHIFT == site or codes[k] >> SITE_SHIFT == partner:
            if int(times[k] % span / span * cell_count) != flip_count or not codes[k] & FLIP_BIT:
                return False
            flip_count += 1
    return flip_count == cell_count


@inline_kernel
def _append_site_flips(sequence: int, flip_count: int, full: int) -> int:
    """Append flips of the scanning site to ``sequence``, up to the bit length of ``full``."""
    while flip_count > 0 and sequence < full:
        sequence, flip_count = sequence << 1, flip_count - 1
    return sequence


@kernel
def _scan_events(
    events: tuple[Floats, Codes, int, int],
    direction: int,
    slots: Ints,
    span: float,
    on_grid: bool,
    counts: Floats,
) -> None:
    times, codes, start, end = events
    full, length = len(slots) // 2, int(np.log2(len(slots))) - 1
    sign, site_count, steps_per_time = -float(direction), len(counts), 6 * LAG_STEPS / span
    # For each partner j: the last scan that saw it, its sequence, and the site's flips appended.
    last_scans, sequences = np.full(site_count, -1), np.zeros(site_count, np.int64)
    appended, partners = np.zeros(site_count, np.int64), np.empty(site_count, np.int64)
    for index in range(start, end):
        site_code = codes[index]
        if not site_code & FLIP_BIT:
            continue
        site, time = np.uint64(site_code >> SITE_SHIFT), times[index]
        flip_count, partner_count = 1, 0
        for k in range(index + direction, len(times) if direction > 0 else -1, direction):
            code, lag = codes[np.uint64(k)], abs(times[np.uint64(k)] - time)
            j = np.uint64(code >> SITE_SHIFT)
            if lag > span:
                break
            if j == site:
                flip_count += 1
                if flip_count == length or not code & FLIP_BIT:
                    flip_count -= not code & FLIP_BIT
                    break
            elif length == 2:
                # The partner's first flip completes the pattern, and gives its lag and sign. The
                # condition is a factor, because a branch here would often be mispredicted.
                term = sign * ((last_scans[j] != index) & (code & FLIP_BIT != 0))
                weight = 4 - np.floor(lag * steps_per_time + 0.5) * (1 / LAG_STEPS)
                counts[site, j, 0] += term * weight * (1 - 2 * ((code ^ site_code) & ON))
                counts[site, j, 1] += term
                counts[site, j, 2] += term * weight * weight
                last_scans[j] = index
            else:
                if last_scans[j] != index:
                    last_scans[j], sequences[j], appended[j] = index, 1, 0
                    partners[partner_count], partner_count = j, partner_count + 1
                sequence = _append_site_flips(sequences[j], flip_count - appended[j], full)
                if sequence < full:
                    # An unknown state or a new run ends the sequence. ``full`` matches no pattern.
                    sequence = sequence << 1 | 1 if code & FLIP_BIT else full
                sequences[j], appended[j] = sequence, flip_count
        for partner in partners[:partner_count]:
            pending_flips = flip_count - appended[partner]
            slot = slots[_append_site_flips(sequences[partner], pending_flips, full)]
            if slot < 0:
                continue
            if on_grid:
                in_end_cell = int(time % span / span * length) == (direction < 0) * (length - 1)
                if not (in_end_cell and _fills_grid(times, codes, index, partner, span, length)):
                    continue
            if slot & 1:
                counts[partner, site, slot >> 1] += sign
            else:
                counts[site, partner, slot >> 1] += sign


def count_patterns(
    statistic: Statistic,
    span: float,
    events: tuple[Floats, Codes],
    index_range: tuple[int, int],
    counts: Floats,
    *,
    remove: bool = False,
) -> None:
    """Add to ``counts[i, j]`` the patterns that end in ``index_range``, or ``remove`` those that
    start there. The three counts of a signed statistic are its sum, its term count and its sum of
    squares, and only ``counts[i, j] + counts[j, i]`` is meaningful.
    """
    direction = 1 if remove else -1
    slots = _build_slots(statistic, direction)
    _scan_events((*events, *index_range), direction, slots, span, statistic.on_grid, counts)


def count_pair_patterns(
    statistic: Statistic, span: float, events: tuple[Floats, Codes], pair: tuple[int, int]
) -> Floats:
    """Return the pattern counts of one pair, with its sites renumbered as 0 and 1."""
    (times, codes), counts = events, np.zeros((2, 2, 3))
    sites = codes >> SITE_SHIFT
    indices = np.flatnonzero((sites == pair[0]) | (sites == pair[1]))
    codes = codes[indices] + ((sites[indices] == pair[1]) - sites[indices] << SITE_SHIFT)
    if span:
        count_patterns(statistic, span, (times[indices], codes), (0, len(codes)), counts)
    return counts


def compute_statistic(
    statistic: Statistic, first: Count, second: Count, third: Count
) -> tuple[Count, Count, Count]:
    """Return the statistic Z, its size N and its variance V from a pair's three counts."""
    if statistic.is_signed:
        return first, second, third
    return first - 2 * second + third, first + 2 * second + third, first + 4 * second + third
