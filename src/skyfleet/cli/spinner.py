import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def spinning() -> Iterator[Callable[[str], None]]:
    """Each line spins until the next comes, and then stays above it."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    current = None

    def say(text: str | None) -> None:
        nonlocal current
        if current:
            console.print(current, soft_wrap=True)
        current = text
        progress.reset(task, description=text or "")

    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Waiting for the server.", total=None)
        try:
            yield say
        finally:
            say(None)
