"""Progress bars and notes. They go to standard error, which leaves standard output for results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from rivalry.errors import printable

Advance = Callable[[int], None]

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def silent(steps: int) -> None:
    """The `Advance` of work that shows no bar."""


def note(message: str) -> None:
    """Tell the user something. It may hold their own text."""
    _console.print(printable(message), soft_wrap=True)


@contextmanager
def bar(description: str, total: int) -> Iterator[Advance]:
    """A progress bar of `total` steps, which is full once the block ends."""
    columns = (
        TextColumn("{task.description:<30}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("left"),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=_console, refresh_per_second=2, speed_estimate_period=600) as progress:
        task = progress.add_task(printable(description), total=total)
        yield lambda steps: progress.advance(task, steps)
        progress.update(task, completed=total)
