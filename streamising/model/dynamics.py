"""The probability that a site flips at an event of its Poisson clock.

Below, x is the site's spin (±1) and H = h + Σ A x its local field. Both rules have the model's
distribution as their stationary distribution, and differ in how fast they mix.
"""

from dataclasses import dataclass

from streamising.errors import InputError


@dataclass(frozen=True)
class Glauber:
    """Flip with probability 1 / (1 + exp(2xH))."""


@dataclass(frozen=True)
class Metropolis:
    """Flip with probability min(r_new, r_old · exp(−2xH)).

    r_new is the probability of proposing the state after the flip, and r_old the state before it.
    """

    propose_on: float = 1.0
    propose_off: float = 1.0

    def __post_init__(self) -> None:
        for name, probability in vars(self).items():
            if not 0 < probability <= 1:
                raise InputError(f"{name} is {probability}. Use a probability above 0, up to 1.")


Dynamics = Glauber | Metropolis
