"""Progress bars, on standard error and only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")
Report = Callable[[int, int], None]
PATIENCE = 0.4  # Seconds. Work that ends sooner draws nothing and does not load Rich.


@contextmanager
def bar(label: str) -> Iterator[Report]:
    """A function to call with (done, total). The bar is removed when the work ends."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    started = time.monotonic()
    drawn: Report | None = None
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            nonlocal drawn
            if drawn is None and time.monotonic() - started >= PATIENCE:
                drawn = stack.enter_context(_drawing(label))
            if drawn:
                drawn(done, total)

        yield report


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """For work of unknown length. The spinner is removed when the work ends."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), label, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.add_task(label, total=None)
        yield


def counted(items: Iterable[T], total: int, report: Report) -> Iterator[T]:
    for done, item in enumerate(items):
        if not done % 200:
            report(done, total)
        yield item


@contextmanager
def _drawing(label: str) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label)
        yield lambda done, total: progress.update(task, completed=done, total=total)
