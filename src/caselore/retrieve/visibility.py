"""Which rows a query may see: `as_of`, `where` and the case that it is about."""

import numpy as np

from caselore.cases.filters import STANDING, Condition
from caselore.cases.interchange import ACTIVE
from caselore.cases.query import Query
from caselore.retain import entries
from caselore.retain.books import Session
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import numbers


def visible(index: ColumnarIndex, session: Session, query: Query) -> Array:
    if query.as_of is None:
        seen = index.population.live.data
    else:
        seen = (index.since.data <= query.as_of) & (index.until.data > query.as_of)
    if query.origin is not None:
        seen = seen & (index.slots.data != session.find([query.origin]).get(query.origin, -1))
    unanswered = []
    for condition in query.conditions:
        passes = _passing(index, session, condition, query.as_of)
        if passes is None:
            unanswered.append(condition)
        else:
            seen = seen & passes
    return _asking_the_store(index, session, seen, unanswered, query.as_of) if unanswered else seen


def _passing(index: ColumnarIndex, session: Session, condition: Condition, as_of: int | None) -> Array | None:
    source, name, _ = condition.field
    if source == "feature":
        return index.columns[name].passing(condition)
    if source == "meta":
        return index.meta.passing(condition, len(index))
    if name == "created_at":
        return numbers.passing(index.created.data, condition)
    if name == "status":
        return np.full(len(index), condition.holds(ACTIVE))
    if name in STANDING:
        return numbers.passing(getattr(index, name).data, condition)[index.slots.data] if as_of is None else None
    if condition.operator in ("eq", "in", "ne"):
        slots = session.find([case_id for case_id in condition.operands if case_id is not None])
        return np.isin(index.slots.data, list(slots.values()), invert=condition.operator == "ne")
    return np.fromiter(map(condition.holds, index.ids.get(np.arange(len(index)))), bool, len(index))


def _asking_the_store(
    index: ColumnarIndex, session: Session, seen: Array, conditions: list[Condition], as_of: int | None
) -> Array:
    """The slow way, for the rare filters that need a text's exact wording, or a past confidence."""
    rows, passes = seen.nonzero()[0], np.zeros(len(index), bool)
    for start in range(0, len(rows), 500):
        some = rows[start : start + 500]
        slots, versions = index.slots.data[some].tolist(), index.versions.data[some].tolist()
        found = entries.entries(session, slots, versions, entries.Moment(as_of))
        passes[some] = [all(each.holds(each.field.of(entry)) for each in conditions) for entry in found]
    return passes
