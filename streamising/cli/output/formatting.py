"""Escaping of text for the terminal."""


def escape_unprintable(value: object) -> str:
    """Escape the unprintable characters of ``value``, so that no name can control the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
