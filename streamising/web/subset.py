"""Selects the part of a large graph that can be drawn without overlaps."""

import heapq
from collections.abc import Iterator, Sequence

from streamising.exports.layout import Link, is_routable
from streamising.web.tuning import MAX_SUBSET_NODES


def select_nodes(node_count: int, links: Sequence[Link], priority_nodes: Sequence[int]) -> set[int]:
    """Return all nodes or all linked nodes if they fit, or else a few connected parts.

    ``links`` are ordered by falling importance. All of them between the selected nodes fit.
    """
    linked_nodes = {*priority_nodes, *(node for link in links for node in link[:2])}
    for nodes in (set(range(node_count)), linked_nodes):
        if nodes and is_routable(len(nodes), len(links)):
            return nodes
    incident_links: list[list[tuple[int, int]]] = [[] for _ in range(node_count)]
    for rank, (source, target, *_) in enumerate(links):
        incident_links[source].append((rank, target))
        incident_links[target].append((rank, source))
    selected, link_count = set[int](), 0
    seeds = [link.source for link in links] or range(node_count)
    for node in _traverse_graph(incident_links, priority_nodes[: MAX_SUBSET_NODES // 2], seeds):
        link_count += sum(neighbour in selected for _, neighbour in incident_links[node])
        if len(selected) == MAX_SUBSET_NODES or not is_routable(len(selected) + 1, link_count):
            break
        selected.add(node)
    return selected


def _traverse_graph(
    incident_links: list[list[tuple[int, int]]], first_nodes: Sequence[int], seeds: Sequence[int]
) -> Iterator[int]:
    """Yield ``first_nodes``, and then their components and those of ``seeds``, breadth first."""
    visited = set[int]()
    for roots in [first_nodes, *([seed] for seed in seeds)]:
        queue = [(0, rank, node) for rank, node in enumerate(roots)]
        while queue:
            depth, _, node = heapq.heappop(queue)
            if node not in visited:
                visited.add(node)
                yield node
                for rank, neighbour in incident_links[node]:
                    heapq.heappush(queue, (depth + 1, rank, neighbour))
