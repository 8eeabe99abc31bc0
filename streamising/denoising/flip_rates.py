"""The flip rates of a site, given its local field H."""

from streamising.numerics.jit import inline_kernel


@inline_kernel
def compute_rates(odds: float, propose_off: float, propose_on: float) -> tuple[float, float]:
    """Return the rates of turning on and of turning off for a clock of 1. ``odds`` is exp(2H)."""
    if propose_on == 0:
        fall = 1 / (1 + odds)
        return odds * fall, fall
    return min(propose_on, propose_off * odds), min(propose_off, propose_on / odds)
