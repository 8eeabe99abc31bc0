"""A diagnostic of the fit."""

from dataclasses import dataclass
from typing import Literal

from streamising.common.types import Site


@dataclass(frozen=True)
class Check:
    """A diagnostic: the data deviate from an Ising model, or from the ``candidates`` setting."""

    kind: Literal[
        "not_reversible",
        "not_exponential",
        "chattering",
        "stuck",
        "copies",
        "simultaneous",
        "unlisted",
        "ambiguous",
    ]
    sites: tuple[Site, ...]
    finding: str
    meaning: str
    """The consequence for the result."""
