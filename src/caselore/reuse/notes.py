"""Sentences that warn when part of a query has nothing to go by."""

from collections.abc import Iterable, Sequence

import numpy as np

from caselore.cases.errors import did_you_mean, quote
from caselore.cases.features import Text
from caselore.cases.query import weight_shares
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn, EmbeddedTextColumn, NumberColumn
from caselore.retrieve.view import View, Weights

_MOST = 4


def query_notes(view: View, rows: Array, weights: Weights = None) -> list[str]:
    """What a reader of these precedents should know about the query's parts."""
    notes = []
    for name, share in weight_shares(view.query.parts, view.schema, weights).items() if len(rows) else ():
        column, value = view.index.columns[name], view.query.parts[name]
        if not share:
            if not weights and view.query.origin is None:
                notes.append(f"{quote(name)} has weight 0, so it was ignored.")
        elif isinstance(column, CategoryColumn):
            if not column.knows(value) and view.query.origin is None:
                tokens = column.vocabulary.tokens
                codes = np.unique(column.codes.data[view.visible]).tolist() if len(tokens) < 2000 else []
                meant = hint(value, (tokens[code] for code in codes if code > 0)) if isinstance(value, str) else ""
                notes.append(f"No case has {name} {quote(value)}.{meant}")
        elif isinstance(column, NumberColumn):
            (low, high), number = column.extent(), column.number(value)
            if low < high and (number < 0 <= low or not low - (high - low) / 2 <= number <= high + (high - low) / 2):
                notes.append(f"{name} {quote(value)} is far outside what the cases have, so trust the answer less.")
        elif isinstance(column, EmbeddedTextColumn) and not column.usable():
            notes.append(f"The {name} text was matched by keywords alone, because `embed` has not finished.")
        elif isinstance(column.feature, Text) and not view.scores[name].at(rows).any():
            notes.append(f"None of these cases shares a word with the {name} text.")
        if len(notes) == _MOST:
            break
    return notes


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence to append if `name` looks like a slip. `known` must be only what the query may see."""
    return f" {said}" if (said := did_you_mean(name, list(known))).startswith("Did") else ""


def narrowed(view: View) -> str:
    """A sentence to append when there is nothing to go by, if the query itself left cases out."""
    causes = [name for name in ("where", "as_of") if name in view.query.asked]
    if not causes or not (view.index.population.live.data & ~view.visible).any():
        return ""
    left = f"only {count:,} of the cases" if (count := np.count_nonzero(view.visible)) else "no case"
    return f" The query's {' and '.join(causes)} left {left}, so try without."


def unreported(result: str, agents: Sequence[str]) -> str:
    return (
        f"With no {quote(result)} reported, {', '.join(map(quote, agents[:5]))} got the figure of all agents pooled. "
        "Record 0 for work that is free."
    )
