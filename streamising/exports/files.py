"""Writes a graph to a file, in the format that the file's extension selects."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from streamising.errors import InputError

if TYPE_CHECKING:
    from streamising.results.graph import Graph

EXTENSIONS = (".graphml", ".dot", ".gv", ".csv", ".svg", ".png")
_LIBRARY_AND_EXTRA = {".graphml": ("networkx", "networkx"), ".png": ("matplotlib", "plot")}


def check_export(path: Path) -> None:
    """Raise InputError if an export to ``path`` is certain to fail. This writes nothing."""
    extension = path.suffix.lower()
    if extension not in EXTENSIONS:
        raise InputError(f"{path} has an unknown extension. Use one of {', '.join(EXTENSIONS)}.")
    library, extra = _LIBRARY_AND_EXTRA.get(extension, ("", ""))
    if library and find_spec(library) is None:
        raise InputError(f"Writing {path} needs {library}. Run: pip install 'streamising[{extra}]'")
    check_writable(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a directory. Specify a file.")
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent} for {path.name}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} is not writable. Change its permissions, or choose another path.")


def export_graph(graph: "Graph", path: str | os.PathLike[str]) -> None:
    path = Path(path)
    check_export(path)
    path.write_bytes(_render_graph(graph, path.suffix.lower()))


def _render_graph(graph: "Graph", extension: str) -> bytes:
    if extension == ".graphml":
        from streamising.exports.graphml import render_graphml

        return render_graphml(graph)
    if extension == ".png":
        from streamising.exports.png import render_png

        return render_png(graph)
    from streamising.exports import dot, spreadsheet, svg

    renderers = {".csv": spreadsheet.render_csv, ".svg": svg.render_svg}
    return renderers.get(extension, dot.render_dot)(graph)
