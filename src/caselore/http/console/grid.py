"""The grid of agents by kind of case."""

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starlette.responses import Response

from caselore import Casebook, InputError
from caselore.cases import format
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.parser import members
from caselore.http.console import background
from caselore.http.console.forms import Test
from caselore.http.console.pages import Visit

_KINDS = ("category", "set", "number")
_AGENTS, _ROWS = 12, 30
_ENOUGH = 3
# A number with more values than this is split at its quartiles.
_DISTINCT = 8


@dataclass
class Tally:
    count: int = 0
    total: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.count


@dataclass
class Row:
    """One kind of case. `tests` are the filters that list its cases."""

    label: str
    tests: list[Test]
    cells: dict[str, Tally] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(each.count for each in self.cells.values())

    @property
    def leaders(self) -> list[str]:
        """Those ahead of the others, among the agents with enough outcomes to compare."""
        means = {agent: each.mean for agent, each in self.cells.items() if each.count >= _ENOUGH}
        best = max(means.values(), default=0)
        return [agent for agent, mean in means.items() if mean == best > min(means.values())]

    def add(self, agent: str, amount: float) -> None:
        tally = self.cells.setdefault(agent, Tally())
        tally.count += 1
        tally.total += amount


class Grid(NamedTuple):
    agents: list[str]
    rows: list[Row]
    left_out: str


def agents(visit: Visit) -> Response:
    book, features = visit.book, visit.book.schema.features
    kinds = [name for kind in _KINDS for name, feature in features.items() if feature.kind == kind]
    by, result = visit.asked.get("by") or next(iter(kinds), ""), visit.asked.get("result", "")
    for name, known, what in ((by, kinds, "category, set or number"), (result, list(book.results), "result")):
        if name and name not in known:
            raise InputError(f"There is no {what} {quote(name)}. {did_you_mean(name, known)}")
    return visit.page(
        "agents",
        report=background.report(book, ("grid", by, result), lambda: _grid(book, by, result)),
        kinds=[(name, name) for name in kinds],
        measures=[("", "Success rate"), *((name, f"Mean {name}") for name in book.results)],
        by=by,
        result=result,
        enough=_ENOUGH,
    )


def _grid(book: Casebook, by: str, result: str) -> Grid:
    seen = [
        (members(entry.case.features.get(by)), outcome.agent, float(amount))
        for entry in book.scan({"case.status": "active"})
        for outcome in entry.outcomes
        if outcome.agent and (amount := outcome.results.get(result) if result else outcome.success) is not None
    ]
    is_number = bool(by) and book.schema.features[by].kind == "number"
    edges = _edges([each for values, _, _ in seen for each in values]) if is_number else []
    overall, rows = Row("All cases", []), dict[Any, Row]()
    for values, agent, amount in seen:
        overall.add(agent, amount)
        for value in values:
            # With its type, since True and 1 are different categories.
            key = (bisect_right(edges, value) if edges else value, isinstance(value, bool))
            if key not in rows:
                rows[key] = (
                    _band(by, edges, key[0]) if edges else Row(format.format_value(value), [_equal(book, by, value)])
                )
            rows[key].add(agent, amount)
    keys = sorted(rows) if is_number else sorted(rows, key=lambda key: (-rows[key].count, rows[key].label))
    names = sorted(overall.cells, key=lambda agent: (-overall.cells[agent].count, agent))
    spare = {"agent": len(names) - _AGENTS, "kind": len(keys) - _ROWS}
    left_out = " and ".join(format.pluralize(count, noun) for noun, count in spare.items() if count > 0)
    return Grid(sorted(names[:_AGENTS]), [*(rows[key] for key in keys[:_ROWS]), overall], left_out)


def _equal(book: Casebook, by: str, value: Any) -> Test:
    """A set's member goes as a list, since it may hold a comma."""
    is_listed = book.schema.features[by].kind == "set" and not format.format_value(value).isalpha()
    return Test(by, "eq", json.dumps([value], ensure_ascii=False) if is_listed else format.format_value(value))


def _edges(amounts: list[float]) -> list[float]:
    if len(set(amounts)) <= _DISTINCT:
        return []
    ordered = sorted(amounts)
    return sorted({ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3)})


def _band(by: str, edges: list[float], place: int) -> Row:
    low = [Test(by, "gte", repr(edge)) for edge in edges[max(place - 1, 0) : place]]
    high = [Test(by, "lt", repr(edge)) for edge in edges[place : place + 1]]
    if not high:
        return Row(f"{edges[-1]:g} or more", low)
    return Row(f"{edges[place - 1]:g} to under {edges[place]:g}" if low else f"under {edges[0]:g}", low + high)
