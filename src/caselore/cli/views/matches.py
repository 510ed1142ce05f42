"""Similar cases, each with the reasons why it matches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore.cases.results import Match, Part, Retrieval
from caselore.cases.schema import PROBLEM
from caselore.cases.wording import count, phrase
from caselore.cli.views.drawing import BAR, bar, clipped, console, draw, noted, table, text
from caselore.cli.views.phrases import assignments, happened, one_line

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_PARTS = 8
_INDENT = 3


def show_retrieval(found: Retrieval, asked: Mapping[str, Any], *, all_parts: bool, is_kept: bool) -> None:
    blocks = list(precedents(found.matches, asked, all_parts=all_parts))[1:] or [text("No case matches.")]
    blocks += noted(found.notes)
    if is_kept:
        blocks += ["", text(f"Retrieval {found.id} at {phrase(found.at)}", "dim")]
    draw(*blocks)


def precedents(
    matches: Iterable[Match], asked: Mapping[str, Any], *, all_parts: bool, featured: Sequence[str] = ()
) -> Iterator["RenderableType"]:
    """Each match after an empty line. `featured` names features to show though they were not compared."""
    width = console().width
    for rank, match in enumerate(matches, 1):
        yield ""
        heading = text(f"{rank}. {one_line(match.case.id)}", "bold")
        yield text("").append(heading).append(f"  similarity {match.similarity:.2f}")
        if match.status == "erased":
            yield table([""], [["This case has been erased."]], indent=_INDENT)
            continue
        if story := _story(match, featured):
            yield table(["", ""], [[text(label, "dim"), one_line(told)] for label, told in story], indent=_INDENT)
        if match.breakdown:
            yield _breakdown(match, asked, width, all_parts)


def _story(match: Match, featured: Sequence[str]) -> list[tuple[str, Any]]:
    case, earlier = match.case, len(match.outcomes) - 2
    lines = [
        ("problem", case.problem),
        ("solution", case.solution),
        ("plan", " > ".join(step.action for step in case.plan)),
        ("actual", assignments({name: case.features[name] for name in featured if name in case.features})),
        ("outcome", f"({count(earlier, 'earlier one')})" if earlier > 0 else None),
        *(("outcome", happened(outcome)) for outcome in match.outcomes[-2:]),
    ]
    return [(label, told) for label, told in lines if told not in (None, "")]


def _breakdown(match: Match, asked: Mapping[str, Any], width: int, all_parts: bool) -> "RenderableType":
    parts = dict(match.breakdown)
    names = list(parts) if all_parts else _telling(parts)
    stored = {PROBLEM: match.case.problem, **match.case.features}
    left = min(max(len(name) for name in parts), width // 4)
    # What remains beside the name, the bar with its number, the weight and the four gaps.
    room = max(width - _INDENT - max(left, 8) - (BAR + 5) - 6 - 8, 12)
    rows: list[list[Any]] = []
    for name in names:
        part = parts.pop(name)
        value = text("missing", "dim") if part.missing else clipped(stored.get(name), room // 2)
        query = clipped(asked.get(name), room // 2)
        rows.append([clipped(name, left), bar(part.similarity), f"{part.weight:.0%}", query, value])
    if weight := sum(part.weight for part in parts.values()):
        mean = sum(part.similarity * part.weight for part in parts.values()) / weight
        rows.append([text(f"{len(parts)} more", "dim"), bar(mean), f"{weight:.0%}", "", ""])
    return table(["part    ", "similarity", ">weight", "query", "case"], rows, indent=_INDENT)


def _telling(parts: Mapping[str, Part]) -> list[str]:
    """Of a wide breakdown, the parts that add most to the similarity and those that cost it most."""
    names = [name for name, part in parts.items() if part.weight]
    if len(names) <= MOST_PARTS + 1:
        return names
    costliest = sorted(names, key=lambda name: parts[name].weight * (parts[name].similarity - 1))
    against = [name for name in costliest[: MOST_PARTS // 2] if parts[name].similarity < 0.995]
    best = sorted(names, key=lambda name: -parts[name].weight * parts[name].similarity)
    return [name for name in best if name not in against][: MOST_PARTS - len(against)] + against[::-1]
