"""Writing to the terminal: text that cannot act on it, JSON, questions and progress bars."""

import codecs
import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from caselore.cases.errors import InputError
from caselore.cases.format import CONTROLS, escape_controls
from caselore.cli.commands import Option

T = TypeVar("T")
# A sentence, or a function that prints a longer answer.
View = str | Callable[[], None]
ReportProgress = Callable[[int, int], None]

# Work that ends sooner draws no progress bar, and so does not load Rich.
PROGRESS_DELAY_SECONDS = 0.4
_ITEMS_PER_REPORT = 200
_ASCII_STAND_INS = {"…": "~", "█": "#", "▒": "-", "░": ".", "·": "|"}


@dataclass(frozen=True, kw_only=True)
class Output:
    """The option that chooses between JSON and readable text."""

    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False

    def show(self, answer: Any, view: View) -> None:
        """Print `answer` as one line of JSON if that was asked for, and otherwise `view`."""
        if self.as_json:
            print_json(answer)
        elif isinstance(view, str):
            echo(view)
        else:
            view()


def echo(text: str) -> None:
    """Print a line on standard output."""
    sys.stdout.write(escape_controls(text) + "\n")


def warn(text: str) -> None:
    """Print a line on standard error."""
    sys.stderr.write(escape_controls(text) + "\n")


def print_json(answer: Any) -> None:
    """Print one line of JSON. A record or a result, at any depth, is written as its `to_dict()`."""
    is_unicode = (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"
    text = json.dumps(answer, ensure_ascii=not is_unicode, default=lambda value: value.to_dict())
    sys.stdout.write(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def prompt(question: str) -> str:
    """Ask on standard error, and give the next line of standard input. Raise `EOFError` if there is none."""
    sys.stderr.write(escape_controls(f"{question} "))
    sys.stderr.flush()
    answer = sys.stdin.readline()
    if not (sys.stdin.isatty() and answer.endswith("\n")):
        # No typed Enter has ended the question's line.
        sys.stderr.write("\n")
    if not answer:
        raise EOFError
    return answer


def confirm(question: str) -> None:
    """Ask on standard error, and raise `InputError` unless the answer on standard input is yes."""
    with suppress(EOFError):
        if prompt(f"{question} [y/N]").strip().lower() in ("y", "yes"):
            return
    raise InputError("Not confirmed, so nothing was removed. --yes skips the question.")


def tolerate_encodings() -> None:
    """From now on, print a stand-in for each character that the console's encoding lacks."""
    codecs.register_error("caselore", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="caselore")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    missing = error.object[error.start : error.end]
    return "".join(_ASCII_STAND_INS.get(character, "?") for character in missing), error.end


def discard_output() -> None:
    """After a broken pipe, keep Python's last flush from reporting it again."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextmanager
def progress_bar(label: str) -> Iterator[ReportProgress]:
    """Give a function to call with (done, total). The bar is drawn only on a terminal, and removed at the end."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    started = time.monotonic()
    update: ReportProgress | None = None
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            nonlocal update
            if update is None and time.monotonic() - started >= PROGRESS_DELAY_SECONDS:
                update = stack.enter_context(_rich_bar(label))
            if update:
                update(done, total)

        yield report


@contextmanager
def _rich_bar(label: str) -> Iterator[ReportProgress]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def with_progress(items: Iterable[T], total: int, report: ReportProgress) -> Iterator[T]:
    """The same items, with `report` told how many have been taken."""
    for done, item in enumerate(items):
        if not done % _ITEMS_PER_REPORT:
            report(done, total)
        yield item


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """Like `progress_bar`, for work of unknown length."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), label, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.add_task(label, total=None)
        yield
