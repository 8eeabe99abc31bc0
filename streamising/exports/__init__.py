"""Exports of a graph to other programs' formats. Each module imports only the library it needs."""
