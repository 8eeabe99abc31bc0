"""The test by which a fit is repeated on a geometric schedule."""


def has_grown(new_count: int, total_count: int, growth: float) -> bool:
    """Return whether ``new_count`` of ``total_count`` flips exceeds ``growth`` times the rest."""
    return new_count > growth / (1 + growth) * total_count
