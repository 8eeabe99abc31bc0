"""Bundles the page into one file. A report embeds its document; the live page fetches it."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from streamising.web.encoding import Document, encode_document

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def write_report(path: Path, document: Document) -> None:
    path.write_bytes(render_page(document))


def render_page(document: Document | None = None) -> bytes:
    values = {
        "policy": build_security_policy(is_live=document is None),
        "style": _read_asset("page.css"),
        "script": _bundle_script(),
        "document": "null" if document is None else encode_document(document).decode(),
    }
    # Substitute in one pass, so that text in a site name is never treated as a placeholder.
    return re.sub(r"\{\{(\w+)\}\}", lambda key: values[key[1]], _read_asset("page.html")).encode()


def build_security_policy(*, is_live: bool) -> str:
    """Return a Content-Security-Policy that allows only the inline assets and no other host."""
    assets = _bundle_script(), _read_asset("page.css")
    script_hash, style_hash = (b64encode(sha256(a.encode()).digest()).decode() for a in assets)
    connect_source = "'self'" if is_live else "'none'"
    return (
        f"default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; "
        f"connect-src {connect_source}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )


@cache
def _read_asset(name: str) -> str:
    return (files("streamising.web") / "static" / name).read_text("utf-8")


@cache
def _bundle_script() -> str:
    """Concatenate the modules, each in its own scope, because a file: page cannot import."""
    scopes: dict[str, str] = {}

    def add_module(module: str) -> None:
        source = _read_asset(f"{module}.js")
        for _, dependency in _IMPORT.findall(source):
            if dependency not in scopes:
                add_module(dependency)
        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = $\2;", source))
        scopes[module] = f"const ${module} = (() => {{\n{body}return {{ {exports} }};\n}})();\n"

    add_module("main")
    return "".join(scopes.values())
