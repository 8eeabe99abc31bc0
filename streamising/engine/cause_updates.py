"""The updates that announce unreported causes, and that give one as the reason for a retraction."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from streamising.arrows.arrow_tracker import IndexedArrowUpdate
from streamising.arrows.triangles import SharedEvent
from streamising.common.groups import is_same_group
from streamising.common.pairs import order_pair
from streamising.engine.state import EngineState
from streamising.inference.edge_tracker import IndexedUpdate
from streamising.latent.explanation import Driver

Cause = Driver | SharedEvent


class IndexedCauseUpdate(NamedTuple):
    kind: Literal["latent_cause", "latent_cause_retracted"]
    cause: Cause


class ExplainedRetraction(NamedTuple):
    update: IndexedUpdate | IndexedArrowUpdate
    cause: Cause


def list_causes(state: EngineState, *, is_confirmed: bool = True) -> list[Cause]:
    """Return the confirmed or the ambiguous causes, by falling evidence."""
    causes: list[Cause] = [*state.drivers.drivers, *state.arrows.shared_events]
    causes.sort(key=lambda cause: -cause.evidence)
    return [cause for cause in causes if cause.is_confirmed == is_confirmed]


def iter_cause_updates(old: Sequence[Cause], new: Sequence[Cause]) -> Iterator[IndexedCauseUpdate]:
    """A cause is announced again when its sites change."""
    for cause in old:
        if not any(is_same_group(cause.couplings, item.couplings) for item in new):
            yield IndexedCauseUpdate("latent_cause_retracted", cause)
    for cause in new:
        if all(cause.couplings.keys() != item.couplings.keys() for item in old):
            yield IndexedCauseUpdate("latent_cause", cause)


def explain_retraction(state: EngineState, update: object) -> ExplainedRetraction | None:
    """Return ``update`` with its reason, if it retracts a link that a cause explains."""
    cause: Cause | None = None
    if isinstance(update, IndexedUpdate) and update.kind == "retracted":
        cause = state.drivers.find_explanation(order_pair(*update.sites))
    elif isinstance(update, IndexedArrowUpdate) and update.kind == "arrow_retracted":
        pair = order_pair(update.source, update.target)
        cause = state.drivers.find_explanation(pair) or state.arrows.find_shared_event(pair)
    else:
        return None
    return ExplainedRetraction(update, cause) if cause else None
