"""Hidden states behind noisy readings: belief propagation, and the model on Cayley trees."""

from streamising.hidden.network import Network, cayley_tree
from streamising.hidden.posterior import LikeliestState, Marginals, Posterior
from streamising.hidden.thresholds import Threshold, phase_thresholds, scan_thresholds
from streamising.hidden.tree_model import GibbsMeasure, TreeModel

__all__ = [
    "GibbsMeasure",
    "LikeliestState",
    "Marginals",
    "Network",
    "Posterior",
    "Threshold",
    "TreeModel",
    "cayley_tree",
    "phase_thresholds",
    "scan_thresholds",
]
