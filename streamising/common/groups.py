"""The identity of a group of sites whose members change over time."""

from collections.abc import Collection


def is_same_group(a: Collection[int], b: Collection[int]) -> bool:
    """Two groups may share a site, but not most of the smaller one's."""
    return 2 * len(set(a).intersection(b)) > min(len(a), len(b))
