"""GraphML export, for networkx, Gephi, Cytoscape and yEd."""

import io

import networkx

from streamising.exports.names import build_site_labels
from streamising.exports.records import build_site_attributes, iter_link_attributes
from streamising.results.graph import Graph


def render_graphml(graph: Graph) -> bytes:
    """Render every link as directed, with a ``kind``: networkx cannot read a mixed graph."""
    labels, network = build_site_labels(graph), networkx.MultiDiGraph()
    for site, label in labels.items():
        network.add_node(label, label=label, **build_site_attributes(graph, site, labels))
    for index, (a, b, attributes) in enumerate(iter_link_attributes(graph, labels)):
        network.add_edge(labels[a], labels[b], key=f"link{index}", **attributes)
    networkx.write_graphml_xml(network, buffer := io.BytesIO())
    return buffer.getvalue()
