"""What readable answers are built from: short phrases, plain columns, and Rich's tables and bars.

Rich is loaded only when something is drawn, so `--json` never pays for it. Everything reaches it as `Text`, so nothing
that is stored is ever read as markup.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore.cases.format import abbreviate, escape_controls, format_value, pluralize
from caselore.cases.records import Outcome, Value
from caselore.cases.results import Entry
from caselore.cli.terminal import echo

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

BAR_WIDTH = 10
# A bar is green from the first share up, and red below the second.
_HIGH_SHARE, _LOW_SHARE = 0.7, 0.3
# A longer cell pushes the rest of its own row to the right, and leaves the other rows as they are.
_MAX_COLUMN_WIDTH = 48


# Phrases


def one_line(value: Any, max_chars: int = 400) -> str:
    """Any stored value as one line that is safe to print."""
    # Cut first, so that a huge text is not split into words. The margin allows for runs of white space.
    start = format_value(value)[: 4 * max_chars]
    return escape_controls(abbreviate(" ".join(start.split()), max_chars))


def format_day(moment: Any) -> str:
    """A time's date, as in 2026-03-01, or nothing for None."""
    return format_value(moment)[: len("YYYY-MM-DD")]


def format_pairs(named: Mapping[str, Any]) -> str:
    """Names with their values.

    >>> format_pairs({"rooms": 2, "urgent": True})
    'rooms 2, urgent yes'
    """
    return ", ".join(f"{name} {format_value(value)}" for name, value in named.items())


def format_outcome(outcome: Outcome) -> str:
    """Who did the work, how it went, its results and its note."""
    if isinstance(outcome.success, bool):
        verdict = "succeeded" if outcome.success else "failed"
    else:
        verdict = "" if outcome.success is None else f"success {outcome.success:.0%}"
    headline = " ".join(filter(None, [outcome.agent, verdict]))
    return " · ".join(filter(None, [headline, format_pairs(outcome.results), outcome.note]))


def format_track_record(entry: Entry) -> str:
    """A case's confidence and usefulness, with the counts behind them."""
    return (
        f"confidence {entry.confidence:.2f} ({pluralize(entry.outcome_count, 'judged outcome')}), "
        f"usefulness {entry.usefulness:.2f} ({entry.feedback_count:,} feedback)"
    )


# Plain columns, for lists of many thousands of rows, which Rich would be slow to lay out


def print_list(headers: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Print rows under their headers, or the sentence `if_empty`."""
    print_columns([headers, *rows] if rows else [[if_empty]])


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Print rows with their cells aligned."""
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_fields(answer: Any, indent: str = "") -> None:
    """Print any answer as an outline of its fields. This serves an operation that has no presenter."""
    answer = answer.to_dict() if isinstance(answer, Value) else answer
    if not _is_nested(answer):
        echo(f"{indent}{format_value(answer)}")
        return
    labelled = answer.items() if isinstance(answer, Mapping) else enumerate(answer, 1)
    for label, value in labelled:
        if _is_nested(value):
            echo(f"{indent}{one_line(label)}:")
            print_fields(value, f"{indent}  ")
        elif value not in (None, "", [], {}):
            echo(f"{indent}{one_line(label)}: {one_line(value)}")


def _is_nested(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_nested, value))
    return isinstance(value, Value) or (isinstance(value, Mapping) and bool(value))


# Rich


def console() -> "Console":
    """A console for standard output, which knows the terminal's width."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def draw(*blocks: "RenderableType") -> None:
    """Print blocks one below another. An empty string is an empty line."""
    screen = console()
    with screen.capture() as captured:
        for block in blocks:
            screen.print(block)
    # Rich pads every row to the table's width, which is noise in a file or a pipe.
    sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def text(value: Any, style: str = "") -> "Text":
    """Any value as text that wraps."""
    from rich.text import Text

    return value if isinstance(value, Text) else Text(escape_controls(format_value(value)), style, overflow="fold")


def clipped(value: Any, width: int, style: str = "") -> "Text":
    """Any value on one line of at most `width` cells."""
    # Cut first, as in `one_line`.
    line = text(" ".join(format_value(value)[: 8 * width].split()), style)
    line.truncate(width, overflow="ellipsis")
    return line


def note_lines(notes: Sequence[str]) -> list["RenderableType"]:
    """An empty line and then a line for each note, or nothing if there is none."""
    return ["", *(text(f"Note: {note}") for note in notes)] if notes else []


def bar(share: float, colour: str = "") -> "Text":
    """A share from 0 to 1, as a bar and a number."""
    filled = round(BAR_WIDTH * share)
    colour = colour or ("green" if share >= _HIGH_SHARE else "yellow" if share >= _LOW_SHARE else "red")
    return text("").append("█" * filled, colour).append("░" * (BAR_WIDTH - filled), "dim").append(f" {share:.2f}")


def interval_bar(low: float, estimate: float, high: float) -> "Text":
    """An interval within 0 to 1, with a mark at its estimate."""
    first, mark, last = (min(int(BAR_WIDTH * share), BAR_WIDTH - 1) for share in (low, estimate, high))
    line = text("").append("░" * first, "dim").append("▒" * (mark - first), "cyan").append("█", "cyan")
    return line.append("▒" * (last - mark), "cyan").append("░" * (BAR_WIDTH - 1 - last), "dim")


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], *, indent: int = 0) -> "RenderableType":
    """Aligned columns. A header that starts with ">" aligns to the right, and empty headers take no line."""
    from rich.padding import Padding
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, show_header=any(headers), header_style="dim")
    for header in headers:
        grid.add_column(text(header.removeprefix(">")), justify="right" if header.startswith(">") else "left")
    for row in rows:
        grid.add_row(*map(text, row))
    return Padding(grid, (0, 0, 0, indent), expand=False)
