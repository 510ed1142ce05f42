"""The past cases behind an answer, each with what happened and a breakdown of why it matches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from caselore.cases.format import pluralize
from caselore.cases.results import Match, Part
from caselore.cases.schema import PROBLEM
from caselore.cli.commands import Option
from caselore.cli.display import BAR_WIDTH, bar, clipped, console, format_outcome, format_pairs, one_line, table, text

if TYPE_CHECKING:
    from rich.console import RenderableType

AllParts = Annotated[bool, Option(help="Show every part of a wide breakdown.")]
Show = Annotated[int, Option(min=0, metavar="N", help="How many of the cases to show.")]

# A wider breakdown is cut to this many parts, and a row that sums up the rest.
_MAX_PARTS = 8
_MAX_OUTCOMES = 2
# From this similarity on, a part reads 1.00, so it is not shown as counting against a match.
_ROUNDS_TO_ONE = 0.995
_INDENT = 3
# A breakdown's name column is at least as wide as this header.
_PART_HEADER = "part    "
# What its other columns take up: a bar with its number, the weight, and four gaps of two.
_FIXED_WIDTH = BAR_WIDTH + len(" 0.00") + len("weight") + 4 * 2
_MIN_VALUE_WIDTH = 6


def precedent_blocks(
    matches: Iterable[Match], query: Mapping[str, Any], *, all_parts: bool, estimated: Sequence[str] = ()
) -> Iterator["RenderableType"]:
    """The blocks to draw for each match, starting with an empty line.

    Args:
        matches: The cases, the best first.
        query: The problem and features that they were compared with.
        all_parts: Whether to show a wide breakdown in full.
        estimated: Features whose values to show although they were not compared.
    """
    width = console().width
    for rank, match in enumerate(matches, 1):
        yield ""
        heading = text(f"{rank}. {one_line(match.case.id)}", "bold")
        yield text("").append(heading).append(f"  similarity {match.similarity:.2f}")
        if match.status == "erased":
            yield table([""], [["This case has been erased."]], indent=_INDENT)
            continue
        if rows := _summary_rows(match, estimated):
            yield table(["", ""], [[text(label, "dim"), one_line(value)] for label, value in rows], indent=_INDENT)
        if match.breakdown:
            yield _breakdown(match, query, width, all_parts)


def _summary_rows(match: Match, estimated: Sequence[str]) -> list[tuple[str, Any]]:
    case, earlier = match.case, len(match.outcomes) - _MAX_OUTCOMES
    rows = [
        ("problem", case.problem),
        ("solution", case.solution),
        ("plan", " > ".join(step.action for step in case.plan)),
        ("actual", format_pairs({name: case.features[name] for name in estimated if name in case.features})),
        ("outcome", f"({pluralize(earlier, 'earlier one')})" if earlier > 0 else None),
        *(("outcome", format_outcome(outcome)) for outcome in match.outcomes[-_MAX_OUTCOMES:]),
    ]
    return [(label, value) for label, value in rows if value not in (None, "")]


def _breakdown(match: Match, query: Mapping[str, Any], width: int, all_parts: bool) -> "RenderableType":
    parts = match.breakdown
    names = list(parts) if all_parts else _most_influential(parts)
    stored = {PROBLEM: match.case.problem, **match.case.features}
    name_width = min(max(len(name) for name in parts), width // 4)
    free_width = width - _INDENT - max(name_width, len(_PART_HEADER)) - _FIXED_WIDTH
    value_width = max(free_width // 2, _MIN_VALUE_WIDTH)

    rows: list[list[Any]] = []
    for name in names:
        part = parts[name]
        in_query = clipped(query.get(name), value_width)
        in_case = text("missing", "dim") if part.missing else clipped(stored.get(name), value_width)
        rows.append([clipped(name, name_width), bar(part.similarity), f"{part.weight:.0%}", in_query, in_case])
    rest = [part for name, part in parts.items() if name not in names]
    if weight := sum(part.weight for part in rest):
        mean = sum(part.similarity * part.weight for part in rest) / weight
        rows.append([text(f"{len(rest)} more", "dim"), bar(mean), f"{weight:.0%}", "", ""])
    return table([_PART_HEADER, "similarity", ">weight", "query", "case"], rows, indent=_INDENT)


def _most_influential(parts: Mapping[str, Part]) -> list[str]:
    """The parts that add most to the similarity, and then those that take most from it."""
    names = [name for name, part in parts.items() if part.weight]
    if len(names) <= _MAX_PARTS + 1:
        return names
    by_loss = sorted(names, key=lambda name: parts[name].weight * (parts[name].similarity - 1))
    against = [name for name in by_loss[: _MAX_PARTS // 2] if parts[name].similarity < _ROUNDS_TO_ONE]
    by_gain = sorted(names, key=lambda name: -parts[name].weight * parts[name].similarity)
    in_favour = [name for name in by_gain if name not in against][: _MAX_PARTS - len(against)]
    return in_favour + against[::-1]
