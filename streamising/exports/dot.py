"""DOT export, for Graphviz."""

from streamising.exports.edge_styles import (
    SIGN_COLOURS,
    build_arrow_style,
    compute_line_width,
    format_delay,
    format_sign,
)
from streamising.exports.names import build_site_labels, truncate_middle
from streamising.exports.records import Attributes, build_site_attributes, iter_link_attributes
from streamising.results.graph import Graph

# In characters. Graphviz rejects a very wide node, and a quoted string longer than 16 kB.
_MAX_LABEL_LENGTH, _CHUNK_LENGTH = 80, 2000


def render_dot(graph: Graph) -> bytes:
    """Render ``graph`` with numbered nodes, because a DOT identifier cannot hold every name."""
    labels = build_site_labels(graph)
    node_ids = {site: f"n{index}" for index, site in enumerate(labels)}
    lines = ["digraph streamising {", "  overlap=false;", "  node [shape=box, style=rounded];"]
    for site, label in labels.items():
        attributes: Attributes = {"label": truncate_middle(label, _MAX_LABEL_LENGTH), "site": label}
        attributes |= build_site_attributes(graph, site, labels)
        lines.append(f"  {node_ids[site]} [{_format_attributes(attributes)}];")
    arrows = {(arrow.source, arrow.target): arrow for arrow in graph.arrows}
    for a, b, attributes in iter_link_attributes(graph, labels):
        attributes |= _build_style(attributes, graph.signed)
        if attributes["kind"] == "arrow" and (arrow := arrows[a, b]).triggers:
            attributes["penwidth"] = round(build_arrow_style(arrow).width, 2)
            attributes["label"] = format_delay(arrow)
            attributes["arrowhead"] = "tee" if arrow.triggers[0].is_inhibitory else "normal"
        lines.append(f"  {node_ids[a]} -> {node_ids[b]} [{_format_attributes(attributes)}];")
    return "\n".join([*lines, "}\n"]).encode()


def _build_style(link: Attributes, signed: bool) -> Attributes:
    style: Attributes = {"style": "solid" if link["certainty"] == "confirmed" else "dashed"}
    if link["kind"] == "arrow":
        return style | {"color": SIGN_COLOURS[""]}
    coupling = float(link.get("coupling", 0.0))
    sign = format_sign(coupling) if signed else ""
    return style | {
        "dir": "none",
        "color": SIGN_COLOURS[sign],
        "penwidth": round(compute_line_width(coupling), 2),
        "label": f"{sign}{abs(coupling):.2f}" if "coupling" in link else "",
    }


def _format_attributes(attributes: Attributes) -> str:
    return ", ".join(f"{name}={_quote_string(str(value))}" for name, value in attributes.items())


def _quote_string(text: str) -> str:
    """Quote ``text``. Graphviz expands HTML entities and escapes like \\N even in plain labels."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    chunks = [text[i : i + _CHUNK_LENGTH] for i in range(0, len(text) or 1, _CHUNK_LENGTH)]
    return " + ".join(f'"{chunk.translate(escapes)}"' for chunk in chunks)
