"""The geometry of the page's graph: a box for each site and latent cause, and a route per link."""

from collections.abc import Sequence

from streamising.exports import layout
from streamising.exports.layout import Link
from streamising.exports.routing import route_links
from streamising.web.encoding import Document
from streamising.web.subset import select_nodes
from streamising.web.tuning import RELAYOUT_FRACTION


class PictureBuilder:
    """Keeps the nodes and their positions from one view to the next, until many links are new."""

    def __init__(self) -> None:
        self._nodes: list[int] = []
        self._selection_key: object = None
        self._selection_pairs: set[frozenset[int]] = set()
        self._labels: list[str] = []
        self._centres: list[complex] = []
        self._positioned_pairs: set[frozenset[int]] = set()
        self._routes: dict[tuple[int, int], list[complex]] = {}

    def build_picture(self, view: Document) -> Document:
        """Return the boxes and routes that fit. Latent causes are numbered after the sites."""
        labels = [site["label"] for site in view["sites"]]
        labels += [layout.LATENT_CAUSE_LABEL] * len(view["latentCauses"])
        if not labels:
            return {"boxes": [], "routes": []}
        links = _list_links(view)
        self._update_nodes(len(labels), links, _list_priority_nodes(view))
        nodes, links = self._nodes, self._restrict_links(links)
        while not layout.is_routable(len(nodes), len(links)):
            links.pop()
        labels = [labels[node] for node in nodes]
        self._update_positions(labels, links)
        new_links = [link for link in links if link[:2] not in self._routes]
        new_routes = route_links(labels, self._centres, new_links)
        self._routes.update(zip((link[:2] for link in new_links), new_routes, strict=True))
        boxes = zip(nodes, self._centres, map(layout.measure_node, labels), strict=True)
        routes = ((nodes[a], nodes[b], self._routes[a, b]) for a, b, *_ in links)
        return {
            "boxes": [[node, *_encode_point(c), *_encode_point(size)] for node, c, size in boxes],
            "routes": [[a, b, list(map(_encode_point, points))] for a, b, points in routes],
        }

    def _update_nodes(self, node_count: int, links: list[Link], priority_nodes: list[int]) -> None:
        """Select by the confirmed links. Likely links between those nodes are drawn if they fit."""
        layout_links = layout.select_layout_links(links)
        nodes, pairs = select_nodes(node_count, layout_links, priority_nodes), _list_pairs(links)
        key, kept_links = (node_count, priority_nodes), self._restrict_links(layout_links)
        if (
            key != self._selection_key
            or all(nodes.issuperset(pair) for pair in pairs)
            or _has_many_new_pairs(pairs, self._selection_pairs)
            or not layout.is_routable(len(self._nodes), len(kept_links))
        ):
            self._nodes, self._selection_key, self._selection_pairs = sorted(nodes), key, pairs

    def _restrict_links(self, links: Sequence[Link]) -> list[Link]:
        """Return the links between the selected nodes, with indices into that selection."""
        indices = {node: index for index, node in enumerate(self._nodes)}
        return [
            link._replace(source=indices[link.source], target=indices[link.target])
            for link in links
            if link.source in indices and link.target in indices
        ]

    def _update_positions(self, labels: list[str], links: list[Link]) -> None:
        pairs = _list_pairs(links)
        if labels != self._labels or _has_many_new_pairs(pairs, self._positioned_pairs):
            self._labels, self._positioned_pairs, self._routes = labels, pairs, {}
            self._centres = layout.position_nodes(labels, links)


def _list_links(view: Document) -> list[Link]:
    """Return one link for each pair, by falling importance."""
    causes = enumerate(view["latentCauses"], len(view["sites"]))
    links = [Link(node, site, True) for node, cause in causes for site in cause["sites"]]
    links += [Link(x["a"], x["b"], x["directionCount"] == 1) for x in view["brokenLinks"]]
    broken_pairs = {frozenset(link[:2]) for link in links}
    return links + [
        Link(x["a"], x["b"], x["directionCount"] == 1, x["confirmed"])
        for x in sorted(view["links"], key=lambda x: (not x["confirmed"], -(x["size"] or 0)))
        if frozenset((x["a"], x["b"])) not in broken_pairs
    ]


def _list_priority_nodes(view: Document) -> list[int]:
    """Return the faulty sensors, the sites of broken links and the latent causes."""
    site_count = len(view["sites"])
    nodes = [index for index, site in enumerate(view["sites"]) if site.get("anomaly")]
    nodes += [link[end] for link in view["brokenLinks"] for end in "ab"]
    return [*nodes, *range(site_count, site_count + len(view["latentCauses"]))]


def _list_pairs(links: list[Link]) -> set[frozenset[int]]:
    return {frozenset(link[:2]) for link in layout.select_layout_links(links)}


def _has_many_new_pairs(pairs: set[frozenset[int]], old_pairs: set[frozenset[int]]) -> bool:
    return len(pairs - old_pairs) > RELAYOUT_FRACTION * len(pairs)


def _encode_point(point: complex) -> list[float]:
    return [round(point.real, 1), round(point.imag, 1)]
