"""Which links count as broken, and which part of a large graph is drawn."""

from dataclasses import replace
from itertools import combinations

import pytest
from trigger_examples import TRIGGER_GRAPH

from streamising import Edge
from streamising.exports.layout import Link
from streamising.exports.tuning import MAX_ROUTED_LINKS
from streamising.results.update import Change, Update
from streamising.web.broken_links import find_broken_links
from streamising.web.subset import select_nodes


@pytest.mark.parametrize(
    ("after", "current", "is_broken"), [(0.0, 0.02, True), (0.0, 0.9, False), (0.6, 0.6, False)]
)
def test_a_trigger_is_broken_until_its_probability_recovers(after, current, is_broken):
    change = Change("probability", 500.0, 0.94, after, True, True)
    arrow = TRIGGER_GRAPH.arrows[0]
    graph = replace(
        TRIGGER_GRAPH,
        arrows=(replace(arrow, triggers=(replace(arrow.triggers[0], probability=current),)),),
        events=(Update("changed", 600.0, "pump", "valve", change=change),),
    )
    assert list(find_broken_links(graph)) == [{"pump", "valve"}] * is_broken


def test_a_coupling_is_broken_until_its_edge_is_confirmed_again():
    change = Change("coupling", 500.0, 0.8, 0.02)
    event = Update("changed", 600.0, "pump", "fan", low=-0.1, high=0.1, change=change)
    graph = replace(TRIGGER_GRAPH, events=(event,))
    assert find_broken_links(graph) == {frozenset(("pump", "fan")): event}
    edge = Edge("fan", "pump", 0.8, 0.7, 0.9, 50, True)
    assert not find_broken_links(replace(graph, likely=(edge,)))


def test_a_subset_omits_unlinked_nodes_first_and_keeps_a_dense_graph_routable():
    assert select_nodes(1000, [Link(5, 900)], [7]) == {5, 7, 900}
    links = [Link(a, b) for a, b in combinations(range(60), 2)]
    node_count = len(select_nodes(60, links, []))
    assert node_count * (node_count - 1) / 2 <= MAX_ROUTED_LINKS < node_count * (node_count + 1) / 2
