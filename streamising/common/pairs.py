"""Unordered pairs of site indices."""

Pair = tuple[int, int]


def order_pair(a: int, b: int) -> Pair:
    return (a, b) if a < b else (b, a)
