"""Which pairs are screened, and which of their scores stay in memory between decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamising.common.arrays import Flags, Floats, Ints
from streamising.common.settings import Settings
from streamising.regression import evidence
from streamising.screening.tiles import Tiles, compute_score_bytes

# The scores, and the change detector's baseline.
_SCORE_ARRAY_COUNT = 2


def _normalize_pairs(pairs: Ints) -> Ints:
    """Sort and deduplicate ``pairs``, lower site first. Drop self-pairs and pairs with site −1."""
    a, b = np.sort(pairs).T
    keys = np.sort((a << 32 | b)[(a >= 0) & (a != b)])
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], 1 << 32))


@dataclass
class Scope:
    memory_bytes: int = 0
    detect_changes: bool = False
    listed_pair_count: int | None = None
    """The number of pairs in the ``candidates`` setting, or None if it is not set."""
    pairs: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """The candidate pairs both of whose sites have reported, sorted."""
    primary_sites: dict[int, int] = field(default_factory=dict)
    """Maps each duplicate site to its primary site, which inherits its candidate pairs."""

    @classmethod
    def from_settings(cls, settings: Settings) -> "Scope":
        pair_count = None if settings.candidates is None else len(settings.candidates)
        return cls(settings.pair_memory, settings.detect_changes, pair_count)

    def is_blockwise(self, site_count: int) -> bool:
        """Return whether the scores exceed the memory budget, and are recomputed per decision."""
        return (
            self.listed_pair_count is None and compute_score_bytes(site_count) > self.memory_bytes
        )

    def fits_all_scores(self, site_count: int) -> bool:
        required_bytes = _SCORE_ARRAY_COUNT * compute_score_bytes(site_count)
        return required_bytes <= self.memory_bytes or self.listed_pair_count is not None

    def get_resident_tiles(self, site_count: int) -> Tiles:
        if self.listed_pair_count is not None:
            pairs = self._get_screened_pairs()
            return Tiles(1, pairs[pairs[:, 1] < site_count])
        return Tiles.empty() if self.is_blockwise(site_count) else Tiles.for_all_pairs(site_count)

    def get_allowed_mask(self, pairs: Sequence[tuple[int, int]]) -> Flags:
        if self.listed_pair_count is None or not pairs:
            return np.ones(len(pairs), np.bool_)
        return np.isin(np.sort(pairs) @ [1 << 32, 1], self._get_screened_pairs() @ [1 << 32, 1])

    def _get_screened_pairs(self) -> Ints:
        if not self.primary_sites:
            return self.pairs
        primaries = np.arange(max(self.pairs.max(initial=0), *self.primary_sites) + 1)
        primaries[list(self.primary_sites)] = list(self.primary_sites.values())
        return _normalize_pairs(np.concatenate([self.pairs, primaries[self.pairs]]))

    def count_pairs(self, site_count: int) -> int:
        return self.listed_pair_count or evidence.count_pairs(site_count)

    def compute_null_max_z(self, site_count: int) -> float:
        """Approximate the maximum z over one site's partners when it has no edges."""
        partner_count: float = site_count
        if self.listed_pair_count is not None:
            partner_count = min(2 * self.listed_pair_count / site_count + 1, site_count)
        return math.sqrt(2 * math.log(partner_count))

    def compute_log_thresholds(self, initial_count: int, site_count: int, alpha: float) -> Floats:
        """Return the log evidence that confirms a pair, indexed by its later site."""
        if self.listed_pair_count is None:
            return evidence.compute_log_thresholds(initial_count, site_count, alpha)
        return np.full(site_count, math.log(self.listed_pair_count / alpha))


class CandidatePairIndex:
    """Resolves the names in the candidate pairs to site indices, as the sites appear."""

    def __init__(self, candidates: Sequence[tuple[str, str]]) -> None:
        name_ids: dict[str, int] = {}
        ids = [name_ids.setdefault(name, len(name_ids)) for pair in candidates for name in pair]
        self._name_ids, self._id_pairs = name_ids, np.reshape(ids, (-1, 2))
        self._sites, self.matched_site_count = np.full(len(name_ids), -1), 0

    def match_sites(self, names: Sequence[object]) -> Ints:
        for site in range(self.matched_site_count, len(names)):
            if (name_id := self._name_ids.get(str(names[site]))) is not None:
                self._sites[name_id] = site
        self.matched_site_count = len(names)
        return _normalize_pairs(self._sites[self._id_pairs])

    def find_unlisted_sites(self, site_count: int) -> list[int]:
        """Return the sites below ``site_count`` that are in no candidate pair."""
        return [*np.setdiff1d(np.arange(site_count), self._sites).tolist()]

    def find_absent_names(self) -> list[str]:
        """Return the names in the candidate pairs that match no site."""
        return [name for name, name_id in self._name_ids.items() if self._sites[name_id] < 0]
