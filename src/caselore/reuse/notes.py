"""Warnings that several jobs share: where a query, or part of it, has little to go by."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caselore.cases.errors import closest_name, quote
from caselore.cases.query import weight_shares
from caselore.cases.schema import PROBLEM
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn, EmbeddedTextColumn, NumberColumn
from caselore.retrieve.view import View, Weights

# Notes are read by people and put in prompts, so they stay few, and name few things.
_MAX_QUERY_NOTES = 4
MAX_LISTED = 5
# Looking for a near spelling among more names would take longer than the query.
MAX_SPELLINGS = 2000
# A number is far outside the cases when it lies this share of their range beyond either end.
_FAR_OUTSIDE = 0.5
_FIT_PENDING = "This casebook is still being fitted, so default settings were used. Ask again in a moment."


def query_notes(view: View, rows: Array, weights: Weights = None) -> list[str]:
    """What a reader of the precedents at `rows` should know about the query's parts."""
    notes = [] if all(fit.has_fallback for fit in view.pending_fits) else [_FIT_PENDING]
    if ignored := list_names(list(map(quote, view.query.ignored))):
        notes.append(f"Ignored what the import did not make a feature: {ignored}.")
    for name, share in weight_shares(view.query.parts, view.schema, weights).items() if len(rows) else ():
        if share:
            notes += filter(None, [_part_note(view, name, rows)])
        elif not weights and view.query.origin is None:
            notes.append(f"{quote(name)} has weight 0, so it was ignored.")
        if len(notes) == _MAX_QUERY_NOTES:
            break
    return notes


def _part_note(view: View, name: str, rows: Array) -> str | None:
    column, value = view.index.columns[name], view.query.parts[name]
    if isinstance(column, CategoryColumn):
        if not column.knows(value) and view.query.origin is None:
            return f"No case has {name} {quote(value)}.{_category_hint(view, column, value)}"
    elif isinstance(column, NumberColumn):
        (low, high), number = column.extent(), column.number(value)
        margin = _FAR_OUTSIDE * (high - low)
        if low < high and (number < 0 <= low or not low - margin <= number <= high + margin):
            return f"{name} {quote(value)} is far outside what the cases have, so trust the answer less."
    elif isinstance(column, EmbeddedTextColumn) and not column.usable():
        return f"The {name} text was matched by keywords alone, because `embed` has not finished."
    elif column.feature.traits.text and not view.scores[name].at(rows).any():
        # One search text put to several parts need not be found in each. The problem's own note covers it.
        repeats_problem = name != PROBLEM and value == view.query.parts.get(PROBLEM)
        return None if repeats_problem else f"None of these cases shares a word with the {name} text."
    return None


def _category_hint(view: View, column: CategoryColumn, value: Any) -> str:
    labels = column.vocabulary.tokens
    if not isinstance(value, str) or len(labels) >= MAX_SPELLINGS:
        return ""
    visible_codes = np.unique(column.codes.data[view.visible]).tolist()
    return spelling_hint(value, (labels[code] for code in visible_codes if code > 0))


def spelling_hint(name: str, known: Iterable[str]) -> str:
    """A sentence to append if `name` looks misspelt. `known` must hold only what the query may see."""
    closest = closest_name(name, list(known))
    return "" if closest is None else f" Did you mean {quote(closest)}?"


def filter_hint(view: View) -> str:
    """A sentence to append when there is nothing to go by, if the query itself left cases out."""
    causes = [words for name, words in (("where", "filter"), ("as_of", "as-of time")) if name in view.query.asked]
    if not causes or not (view.index.population.live.data & ~view.visible).any():
        return ""
    left = f"only {count:,} of the cases" if (count := np.count_nonzero(view.visible)) else "no case"
    return f" The query's {' and '.join(causes)} left {left}, so try without."


def list_names(names: Sequence[str]) -> str:
    """The first few names, with commas between."""
    return ", ".join(names[:MAX_LISTED])


def count_cases(count: int) -> str:
    return "one case" if count == 1 else f"{count} cases"
