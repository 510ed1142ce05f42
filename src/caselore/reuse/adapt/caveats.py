"""What speaks against a plan, and the names in a request that no plan has."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.validation import token
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.adapt.changes import PlanChange
from caselore.reuse.adapt.evidence import Evidence
from caselore.reuse.adapt.library import Course, Library

_FEW = 3
# A category decides the plan if this share of cases follow the commonest plan of their value.
_DECIDES = 0.8


def failed(view: View, evidence: Evidence, course: Course) -> list[str]:
    """Whether this very course has mostly failed on such cases. The vote cannot tell, as failures have no say in it."""
    successes, library = view.observed(None)[evidence.rows], evidence.library
    cases = ((library.codes.data[evidence.rows] == library.code(course)) & ~np.isnan(successes)).nonzero()[0]
    if not (successes[cases] < 0.5).any():
        return []
    found = evidence.finding(cases, successes[cases] >= 0.5)
    return [f"This plan failed in {found.figures(opposite=True)}."] if 2 * found.total < found.tries else []


def thin(changes: Sequence[PlanChange]) -> list[str]:
    count = len({case_id for change in changes for case_id in change.precedents})
    cases = "one case" if count == 1 else f"{count} cases"
    return [f"The changes to the typical plan rest on only {cases}."] if 0 < count < _FEW else []


class _Habits(NamedTuple):
    """How often each value of a category came with each course. `purity` is how well the value foretells the course."""

    values: Array
    courses: Array
    counts: Array
    purity: float


def _habits(view: View, library: Library, column: CategoryColumn) -> _Habits:
    rows, size = library.sound(view) & (column.codes.data > 0), len(library.courses)
    pairs, counts = np.unique(column.codes.data[rows] * np.int64(size) + library.codes.data[rows], return_counts=True)
    values, courses = np.divmod(pairs, size)
    starts = np.diff(values, prepend=-1).nonzero()[0]
    # One case of each value is set aside, or a value seen once would seem to foretell its plan.
    agreeing = np.maximum.reduceat(counts, starts).sum() - len(starts) if len(starts) > 1 else 0
    return _Habits(values, courses, counts, float(agreeing / max(counts.sum() - len(starts), 1)))


def overruled(view: View, library: Library, course: Course) -> list[str]:
    """Whether the category that best foretells plans points to another course than the one that won."""
    columns = {name: each for name in view.query.parts if isinstance(each := view.index.columns[name], CategoryColumn)}
    habits = {
        name: view.cached(("habits", name, library), partial(_habits, view, library, column))
        for name, column in columns.items()
        if view.schema.parts[name].weight
    }
    if not habits or habits[name := max(habits, key=lambda name: habits[name].purity)].purity < _DECIDES:
        return []
    own = habits[name].values == columns[name].vocabulary.code(token(view.query.parts[name]))
    courses, counts = habits[name].courses[own], habits[name].counts[own]
    if not own.any() or library.code(course) in courses or 2 * counts.max() <= counts.sum():
        return []
    theirs = [quote(library.actions.tokens[action]) for action in library.courses[courses[counts.argmax()]]]
    return [
        f"{name} usually decides the plan, and {counts.max():,} of {counts.sum():,} cases with {name} "
        f"{quote(view.query.parts[name])} took {', '.join(theirs[:10])}{'…' * (len(theirs) > 10)} instead. "
        f'Ask by {name} alone, or tune "adapt".'
    ]


def unknown(view: View, library: Library, actions: Sequence[str], agents: Sequence[str]) -> list[str]:
    def names() -> tuple[set[str], set[str]]:
        # The library's own vocabularies also hold names from cases that this query may not see.
        steps = library.steps(library.planned(view).nonzero()[0])
        return (
            {library.actions.tokens[code] for code in np.bincount(steps.actions).nonzero()[0].tolist()},
            {library.agents.tokens[code] for code in np.bincount(steps.agents).nonzero()[0].tolist()} - {""},
        )

    if not actions and not agents:
        return []
    sentences = ("No plan has the action {}, so leaving it out changed nothing.", "No step has been taken by {}.")
    return [
        sentence.format(quote(name)) + notes.hint(name, sorted(known)[:2000])
        for given, known, sentence in zip(
            (actions, agents), view.cached("names in plans", names), sentences, strict=True
        )
        for name in [name for name in given if name not in known][:5]
    ]
