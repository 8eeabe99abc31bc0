"""Known Ising models, and an exact simulator of their flips."""

from streamising.model.comparison import Comparison, compare
from streamising.model.dynamics import Dynamics, Glauber, Metropolis
from streamising.model.graphs import from_edges, from_matrix, lattice, random_regular, tree
from streamising.model.ising import IsingModel
from streamising.model.schedule import Schedule
from streamising.model.simulator import SimulatedReports, simulate, simulate_chunks
from streamising.model.storage import load_model, save_model

__all__ = [
    "Comparison",
    "Dynamics",
    "Glauber",
    "IsingModel",
    "Metropolis",
    "Schedule",
    "SimulatedReports",
    "compare",
    "from_edges",
    "from_matrix",
    "lattice",
    "load_model",
    "random_regular",
    "save_model",
    "simulate",
    "simulate_chunks",
    "tree",
]
