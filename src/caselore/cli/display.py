"""Tables, bars and short phrases, from which presenters build their output."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore.cases.format import abbreviate, format_value, pluralize
from caselore.cases.records import Outcome
from caselore.cases.results import Entry
from caselore.cli.terminal import harmless

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

BAR = 10


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def draw(*blocks: "RenderableType") -> None:
    screen = console()
    with screen.capture() as captured:
        for block in blocks:
            screen.print(block)
    # Rich pads every row to the table's width, which is noise in a file or a pipe.
    sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def text(value: Any, style: str = "") -> "Text":
    from rich.text import Text

    return value if isinstance(value, Text) else Text(harmless(format_value(value)), style, overflow="fold")


def noted(notes: Sequence[str]) -> list["RenderableType"]:
    """Each note on its own line, after an empty one."""
    return ["", *(text(f"Note: {note}") for note in notes)] if notes else []


def clipped(value: Any, width: int, style: str = "") -> "Text":
    """`value` on one line of at most `width` cells."""
    line = text(" ".join(format_value(value)[: 8 * width].split()), style)
    line.truncate(width, overflow="ellipsis")
    return line


def bar(share: float, colour: str = "") -> "Text":
    filled = round(BAR * share)
    colour = colour or ("green" if share >= 0.7 else "yellow" if share >= 0.3 else "red")
    return text("").append("█" * filled, colour).append("░" * (BAR - filled), "dim").append(f" {share:.2f}")


def span(low: float, middle: float, high: float) -> "Text":
    """An interval within 0 to 1, with a mark at its estimate."""
    first, mark, last = (min(int(BAR * share), BAR - 1) for share in (low, middle, high))
    line = text("").append("░" * first, "dim").append("▒" * (mark - first), "cyan").append("█", "cyan")
    return line.append("▒" * (last - mark), "cyan").append("░" * (BAR - 1 - last), "dim")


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


def one_line(value: Any, most: int = 400) -> str:
    return harmless(abbreviate(" ".join(format_value(value)[: 4 * most].split()), most))


def assignments(named: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {format_value(value)}" for name, value in named.items())


def happened(outcome: Outcome) -> str:
    if isinstance(outcome.success, bool):
        verdict = "succeeded" if outcome.success else "failed"
    else:
        verdict = "" if outcome.success is None else f"success {outcome.success:.0%}"
    who = " ".join(filter(None, [outcome.agent, verdict]))
    return " · ".join(filter(None, [who, assignments(outcome.results), outcome.note]))


def standing(entry: Entry) -> str:
    return (
        f"confidence {entry.confidence:.2f} ({pluralize(entry.outcome_count, 'judged outcome')}), "
        f"usefulness {entry.usefulness:.2f} ({entry.feedback_count:,} feedback)"
    )
