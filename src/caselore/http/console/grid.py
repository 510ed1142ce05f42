"""The Agents page: a grid of each agent's success rate, or mean result, on each kind of case."""

import json
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starlette.responses import Response

from caselore import Casebook, Feature
from caselore.cases.format import format_value
from caselore.cases.interchange import ACTIVE
from caselore.cases.parser import members
from caselore.http.console import background, forms
from caselore.http.console.forms import Filter
from caselore.http.console.pages import PAGE_SIZE, Visit

# So many agents are shown unless all are asked for, or more than these lead a row.
_FEW_AGENTS = 12
# A cell with fewer outcomes than this is marked as thin, and cannot lead its row.
_MIN_OUTCOMES = 3
# A number with more distinct values than this is split into bands at its quartiles.
_MAX_DISTINCT_NUMBERS = 8


@dataclass
class Cell:
    """One agent's outcomes on one kind of case."""

    count: int = 0
    total: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.count


@dataclass
class Row:
    """One kind of case, with the filters that list its cases and a cell for each agent."""

    label: str
    filters: list[Filter]
    cells: dict[str, Cell] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(cell.count for cell in self.cells.values())

    def extremes(self, *, lowest_too: bool = False) -> list[str]:
        """The agents with the highest mean, among those with enough outcomes. If they all tie, there are none.

        Of a result such as a cost, the lowest may be the best.
        """
        means = {agent: cell.mean for agent, cell in self.cells.items() if cell.count >= _MIN_OUTCOMES}
        highest, lowest = max(means.values(), default=0), min(means.values(), default=0)
        wanted = (highest, lowest) if lowest_too else (highest,)
        return [agent for agent, mean in means.items() if highest > lowest and mean in wanted]

    def add(self, agent: str, amount: float) -> None:
        cell = self.cells.setdefault(agent, Cell())
        cell.count += 1
        cell.total += amount


class Grid(NamedTuple):
    """A row for each kind of case, and one for all cases."""

    rows: list[Row]
    overall: Row


def agents_page(visit: Visit) -> Response:
    book = visit.book
    groupable = _groupable_features(book)
    by = forms.choice(visit.params, "by", groupable, "category, set or number", next(iter(groupable), ""))
    result, start = forms.choice(visit.params, "result", book.results, "result"), visit.offset()
    report = background.compute(visit, ("grid", by, result), lambda: _build_grid(book, by, result))
    rows, overall = report.value
    shown_rows = [*rows[start : start + PAGE_SIZE], overall]
    return visit.render(
        "agents",
        report=report,
        rows=shown_rows,
        agents=_in_order(
            overall, overall.cells if visit.params.get("all") else _main_agents(shown_rows, result), result
        ),
        n_agents=len(overall.cells),
        **visit.page_links(start, has_more=len(rows) > start + PAGE_SIZE),
        kinds=[(name, name) for name in groupable],
        measures=[("", "Success rate"), *((name, f"Mean {name}") for name in book.results)],
        by=by,
        result=result,
        min_outcomes=_MIN_OUTCOMES,
    )


def _main_agents(rows: list[Row], result: str) -> list[str]:
    """The agents who lead any of these rows, and then the busiest, the most successful first among equals."""
    cells = rows[-1].cells
    leaders = {agent for row in rows for agent in row.extremes(lowest_too=bool(result))}
    others = sorted(cells.keys() - leaders, key=lambda agent: (-cells[agent].count, -cells[agent].mean, agent))
    return [*leaders, *others[: max(_FEW_AGENTS - len(leaders), 0)]]


def _in_order(overall: Row, agents: Iterable[str], result: str) -> list[str]:
    """The most successful first, or by a result such as a cost the lowest. Those with few outcomes come last."""
    cells, sign = overall.cells, 1 if result else -1
    return sorted(agents, key=lambda agent: (cells[agent].count < _MIN_OUTCOMES, sign * cells[agent].mean, agent))


def _groupable_features(book: Casebook) -> list[str]:
    """The features whose values can be rows: those with one label, then sets of labels, then numbers."""
    traits = {name: feature.traits for name, feature in forms.offered_features(book).items()}
    return [
        *(name for name, has in traits.items() if has.labels and not has.listed),
        *(name for name, has in traits.items() if has.labels and has.members),
        *(name for name, has in traits.items() if has.numeric),
    ]


def _build_grid(book: Casebook, by: str, result: str) -> Grid:
    """Average `result`, or else success, by agent and by value of the feature `by`. Either name may be empty."""
    observations = [
        (members(entry.case.features.get(by)), outcome.agent, float(amount))
        for entry in book.scan({"case.status": ACTIVE})
        for outcome in entry.outcomes
        if outcome.agent and (amount := outcome.results.get(result) if result else outcome.success) is not None
    ]
    features = book.schema.features
    is_numeric = bool(by) and features[by].traits.numeric
    edges = _quartile_edges([value for values, _, _ in observations for value in values]) if is_numeric else []

    overall = Row("All cases", [])
    rows: dict[Any, Row] = {}
    for values, agent, amount in observations:
        overall.add(agent, amount)
        for value in values:
            group = bisect_right(edges, value) if edges else value
            # True and 1 are equal as keys, but are different categories.
            key = (group, isinstance(value, bool))
            if key not in rows:
                rows[key] = _band_row(by, edges, group) if edges else _value_row(by, features[by], value)
            rows[key].add(agent, amount)

    keys = sorted(rows) if is_numeric else sorted(rows, key=lambda key: (-rows[key].count, rows[key].label))
    return Grid([rows[key] for key in keys], overall)


def _quartile_edges(numbers: list[float]) -> list[float]:
    """Where to split these numbers into bands. Few distinct numbers are not split."""
    if len(set(numbers)) <= _MAX_DISTINCT_NUMBERS:
        return []
    ordered = sorted(numbers)
    return sorted({ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3)})


def _value_row(name: str, feature: Feature, value: Any) -> Row:
    label = format_value(value)
    # A set's member is written as a JSON list, since it may hold a comma.
    needs_list = feature.traits.members and not label.isalpha()
    return Row(label, [Filter(name, "eq", json.dumps([value], ensure_ascii=False) if needs_list else label)])


def _band_row(name: str, edges: list[float], band: int) -> Row:
    if band == 0:
        return Row(f"under {edges[0]:g}", [Filter(name, "lt", repr(edges[0]))])
    low = edges[band - 1]
    if band == len(edges):
        return Row(f"{low:g} or more", [Filter(name, "gte", repr(low))])
    high = edges[band]
    return Row(f"{low:g} to under {high:g}", [Filter(name, "gte", repr(low)), Filter(name, "lt", repr(high))])
