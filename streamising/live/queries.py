"""The predictions, surprise scores, explanations and incidents that a live service publishes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamising.common.settings import matches_any_pattern
from streamising.common.types import Time
from streamising.errors import InputError
from streamising.estimator import Estimator
from streamising.results.explanation import Flip
from streamising.results.prediction import Prediction

_MAX_QUEUED_MESSAGES = 10_000
_MAX_EXPLANATIONS = 100  # for each decision, so that a flood cannot stall learning

Document = dict[str, Any]


@dataclass(frozen=True)
class Queries:
    """What to ask the estimator at each timed decision. Each answer has its own subtopic."""

    horizon: float | None = None
    """Publish the probability that each site flips within this many seconds."""
    min_surprise: float | None = None
    """Publish each flip with a surprise of at least this many bits."""
    explained_sites: Sequence[str] = ()
    """Publish an explanation whenever a site that matches one of these patterns turns on."""
    incidents: bool = False
    """Publish the latest flood of alarms."""

    def __post_init__(self) -> None:
        if self.horizon is not None and not 0 < self.horizon < math.inf:
            raise InputError(f"The horizon must be a positive duration, not {self.horizon!r}.")
        if self.min_surprise is not None and not self.min_surprise >= 0:
            raise InputError(f"The surprise must be 0 bits or more, not {self.min_surprise!r}.")


class QueryTracker:
    """Answers ``queries`` about the flips after those that the estimator already has."""

    def __init__(self, queries: Queries) -> None:
        self.retained: dict[str, Document] = {}
        """By subtopic. The dictionary is replaced and never changed, for other threads' sake."""
        self.messages: deque[tuple[str, Document]] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        """The subtopic and document of each unpublished message."""
        self._queries = queries
        self._run_count: int | None = None
        self._since: Time = 0.0
        self._scored_count = 0  # the flips at exactly that time

    def warm_up(self) -> None:
        """Compile the queries' kernels, so that the first decision does not wait for that."""
        if self._queries != Queries():
            estimator = Estimator()
            estimator.observe_many([0.0, 1.0], [0, 0], [False, True])
            estimator.predict_flips(1)
            estimator.explain_flip(0)

    def answer_queries(self, estimator: Estimator) -> None:
        """Call this at the start, and after each flush."""
        if self._queries == Queries():
            return
        queries, run_count = self._queries, estimator.counts.runs
        is_first_call, time = self._run_count is None, estimator.graph().time
        if run_count != self._run_count:
            self._run_count, self._since, self._scored_count = run_count, 0.0, 0
        if time is None:
            return
        if queries.min_surprise is not None or queries.explained_sites:
            flips = estimator.score_flips(time if is_first_call else self._since)
            new_flips = [] if is_first_call else flips[self._scored_count :]
            if flips:
                self._since = flips[-1].time
                self._scored_count = sum(flip.time == self._since for flip in flips)
            elif is_first_call:
                self._since = time
            self._queue_messages(estimator, new_flips)
        if queries.horizon:
            prediction = Prediction(time, queries.horizon, estimator.predict_flips(queries.horizon))
            self.retained = self.retained | {"prediction": prediction.to_dict()}
        if queries.incidents and (incident := estimator.explain_flood()):
            self.retained = self.retained | {"incident": incident.to_dict()}

    def _queue_messages(self, estimator: Estimator, flips: list[Flip]) -> None:
        min_surprise, patterns = self._queries.min_surprise, tuple(self._queries.explained_sites)
        if min_surprise is not None:
            surprising = (flip for flip in flips if flip.surprise >= min_surprise)
            payloads = (flip.to_dict() | {"sentence": flip.sentence} for flip in surprising)
            self.messages.extend(("surprises", payload) for payload in payloads)
        raises = [flip for flip in flips if flip.state and matches_any_pattern(flip.site, patterns)]
        for flip in raises[:_MAX_EXPLANATIONS]:
            explanation = estimator.explain_flip(flip.site, flip.time)
            self.messages.append(("explanations", explanation.to_dict()))
