"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a setter for the completed fraction. The bar is drawn only on a terminal."""
    bar = Progress(
        *Progress.get_default_columns(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    with bar:
        task_id = bar.add_task(description, total=1)
        yield lambda fraction: bar.update(task_id, completed=fraction)
