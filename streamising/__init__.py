"""Learn which on/off signals directly influence each other, from a stream of flips."""

from typing import TYPE_CHECKING

from streamising.common.lazy_exports import import_export
from streamising.errors import (
    BrokerError,
    ClusterError,
    InputError,
    LimitError,
    OutOfOrderError,
    StoreError,
    StreamisingError,
)

if TYPE_CHECKING:
    from streamising.difference import diff
    from streamising.estimator import Estimator
    from streamising.ingest.validation import CodedSites
    from streamising.numerics.threads import get_thread_count, set_thread_count
    from streamising.results.arrow import Arrow
    from streamising.results.check import Check
    from streamising.results.explanation import Explanation, Flip, Incident
    from streamising.results.graph import Edge, Graph, SiteSummary
    from streamising.results.latent_cause import LatentCause
    from streamising.results.trigger import Trigger
    from streamising.results.update import Anomaly, Change, Update

__version__ = "0.1.0"

# Loaded on first use, so that `streamising --help` does not wait for numba.
_MODULE_BY_NAME = {
    "Anomaly": "results.update",
    "Arrow": "results.arrow",
    "Change": "results.update",
    "Check": "results.check",
    "CodedSites": "ingest.validation",
    "Edge": "results.graph",
    "Estimator": "estimator",
    "Explanation": "results.explanation",
    "Flip": "results.explanation",
    "Graph": "results.graph",
    "Incident": "results.explanation",
    "LatentCause": "results.latent_cause",
    "SiteSummary": "results.graph",
    "Trigger": "results.trigger",
    "Update": "results.update",
    "diff": "difference",
    "get_thread_count": "numerics.threads",
    "set_thread_count": "numerics.threads",
}

__all__ = [
    "Anomaly",
    "Arrow",
    "BrokerError",
    "Change",
    "Check",
    "ClusterError",
    "CodedSites",
    "Edge",
    "Estimator",
    "Explanation",
    "Flip",
    "Graph",
    "Incident",
    "InputError",
    "LatentCause",
    "LimitError",
    "OutOfOrderError",
    "SiteSummary",
    "StoreError",
    "StreamisingError",
    "Trigger",
    "Update",
    "diff",
    "get_thread_count",
    "set_thread_count",
]


def __getattr__(name: str) -> object:
    return import_export(__name__, _MODULE_BY_NAME, name)
