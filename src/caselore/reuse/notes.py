"""Sentences that warn when part of a query has nothing to go by."""

from caselore.cases.errors import shown, suggestion
from caselore.cases.features import Text
from caselore.cases.query import shares
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Categories, EmbeddedTexts, Numbers
from caselore.retrieve.view import View, Weights

_MOST = 4


def about_query(view: View, rows: Array, weights: Weights = None) -> list[str]:
    """What a reader of these precedents should know about the query's parts."""
    notes = []
    for name, share in shares(view.query.parts, view.schema, weights).items() if len(rows) else ():
        column, value = view.index.columns[name], view.query.parts[name]
        if not share:
            if not weights and view.query.origin is None:
                notes.append(f"{shown(name)} has weight 0, so it was ignored.")
        elif isinstance(column, Categories):
            if not column.knows(value) and view.query.origin is None:
                known = column.vocabulary.tokens
                hint = suggestion(value, known[1:]) if isinstance(value, str) and len(known) < 2000 else ""
                notes.append(f"No case has {name} {shown(value)}. {hint if hint.startswith('Did') else ''}".strip())
        elif isinstance(column, Numbers):
            low, high = column.extent()
            if not low - (high - low) / 2 <= column.number(value) <= high + (high - low) / 2 and low < high:
                notes.append(f"{name} {shown(value)} is far outside what the cases have, so trust the answer less.")
        elif isinstance(column, EmbeddedTexts) and not column.usable():
            notes.append(f"The {name} text was matched by keywords alone, because `embed` has not finished.")
        elif isinstance(column.feature, Text) and not view.scores[name].at(rows).any():
            notes.append(f"None of these cases shares a word with the {name} text.")
        if len(notes) == _MOST:
            break
    return notes
