"""Anytime-valid evidence for a coupling.

A coupling's likelihood is summarised by its score U and information I at zero. Averaged over a
normal prior of scale τ, the likelihood ratio is a martingale E when there is no edge, so the
probability that it ever reaches 1/a is at most a.
"""

import math
from collections.abc import Container, Mapping
from typing import TypeVar

import numpy as np

from streamising.common.arrays import Floats
from streamising.regression.tuning import (
    INITIAL_ALPHA_FRACTION,
    PRIOR_SCALE,
)

Key = TypeVar("Key")


def compute_log_evidence(score: float, information: float) -> float:
    variance_ratio = 1 + information * PRIOR_SCALE**2
    return ((score * PRIOR_SCALE) ** 2 / variance_ratio - math.log(variance_ratio)) / 2


def compute_threshold_z(
    log_threshold: float, information: float, prior_scale: float = PRIOR_SCALE
) -> float:
    """Return the |U|/√I at which the log evidence reaches ``log_threshold``."""
    precision_ratio = max(information, 1e-9) * prior_scale**2
    return math.sqrt((1 + 1 / precision_ratio) * (2 * log_threshold + math.log1p(precision_ratio)))


def compute_interval_radius(
    information: float, alpha: float, prior_scale: float = PRIOR_SCALE
) -> float:
    """Return the half-width of an interval that holds at all times with probability 1 − alpha."""
    threshold_z = compute_threshold_z(-math.log(alpha), information, prior_scale)
    return threshold_z / math.sqrt(max(information, 1e-9))


def count_pairs(site_count: int) -> int:
    return max(site_count * (site_count - 1) // 2, 1)


def select_likely(
    log_evidence: Mapping[Key, float], confirmed: Container[Key], possible_count: int
) -> list[Key]:
    """Return, strongest first, the keys that are ``confirmed`` or whose log evidence exceeds the
    prior log odds implied by the size of the selection itself.
    """
    selected = sorted(log_evidence, key=log_evidence.__getitem__, reverse=True)
    while True:
        log_odds = math.log((max(possible_count - len(selected), 0) + 1) / (len(selected) + 1))
        remaining = [key for key in selected if key in confirmed or log_evidence[key] > log_odds]
        if len(remaining) == len(selected):
            return remaining
        selected = remaining


def compute_log_thresholds(initial_site_count: int, site_count: int, alpha: float) -> Floats:
    """Return the log evidence that confirms a pair, indexed by its later site.

    The allocations of all pairs sum to ``alpha``. With P pairs of initial sites, a later pair of
    rank m gets √P / (2 m^1.5) of the reserve. Before the allocation it gets 1 / (ζ(1.5) m^1.5).
    """
    sites = np.arange(site_count)
    ranks = np.maximum(sites * (sites + 1) / 2, 1)
    scale = math.sqrt(count_pairs(initial_site_count)) / 2 if initial_site_count else 0.38
    late_fractions = scale / ranks**1.5 * (1 - INITIAL_ALPHA_FRACTION) / 2
    late_fractions[:initial_site_count] = np.inf
    fractions = np.minimum(INITIAL_ALPHA_FRACTION / count_pairs(site_count), late_fractions)
    thresholds: Floats = -np.log(alpha * fractions)
    return thresholds
