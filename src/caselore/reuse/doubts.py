"""Where the errors made on past cases do not show how wrong an estimate may be."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import quote
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.view import View
from caselore.reuse.route.abilities import Tries

_FEW = 3
_GLANCE = 5000
# Below this share of the cases, something is an exception that the errors hardly reflect.
_EXCEPTION = 0.1
_FAR_APART = 2


def rare(view: View, eligible: Array, key: object) -> dict[str, Array]:
    """The query's categories whose value few or none of the `eligible` rows have, with those rows.

    A category whose values are often rare is left out, since the errors already allow for that.
    """

    def mostly_common(column: CategoryColumn) -> bool:
        counts = np.bincount(column.codes.data[eligible], minlength=len(column.vocabulary.tokens))
        return bool(counts[1:][counts[1:] < _FEW].sum() < _EXCEPTION * counts[1:].sum())

    found = {}
    for name, value in view.query.parts.items():
        if isinstance(column := view.index.columns[name], CategoryColumn) and view.schema.parts[name].weight:
            code = column.vocabulary.code(validation.token(value))
            rows = _first_few(eligible, column.codes.data, code)
            if len(rows) < _FEW and view.cached(("levels", name, key), partial(mostly_common, column)):
                found[name] = rows
    return found


def _first_few(eligible: Array, codes: Array, code: int | None) -> Array:
    """The eligible rows with this code; if there are more than a few, maybe only some."""
    if code is None:
        return np.zeros(0, np.int64)
    rows = (eligible[:_GLANCE] & (codes[:_GLANCE] == code)).nonzero()[0]
    return np.asarray(rows if len(rows) >= _FEW else (eligible & (codes == code)).nonzero()[0])


def set_from(view: View, result: str, pool: Array, names: Sequence[str]) -> list[str]:
    """Those of `names` that rules have set from `result` in many of the `pool`, so that they hold the answer."""
    slots, counts = set(view.index.slots.data[pool].tolist()), Counter[str]()
    for slot, at, body in view.session.rows("SELECT slot, at, body FROM changes WHERE book = ? AND undone = 0"):
        if slot in slots and (view.query.as_of is None or at <= view.query.as_of):
            change = validation.decode_json(body)
            if change["action"] == "set" and change["evidence"]["result"] == result:
                counts.update(change["after"].keys())
    return [name for name in names if counts[name] >= _EXCEPTION * len(pool)]


def averaged(view: View, result: str, rows: Array) -> str | None:
    """A note if these cases' figures are means over agents that differ widely."""
    tries = Tries.of(view, rows, result)
    if len(tries.values) <= len(rows):
        return None
    shared = tries.by_case(len(rows), np.zeros(tries.agents.max() + 1), 0)[2][tries.cases] & (tries.agents > 0)
    codes, group = np.unique(tries.agents[shared], return_inverse=True)
    means = np.bincount(group, tries.values[shared]) / np.bincount(group)
    if len(codes) < 2 or np.ptp(means) <= (_FAR_APART - 1) * np.abs(means).min():
        return None
    names = view.index.outcomes.agent_names.tokens
    low, high = (f"{means[end]:.3g} for {quote(names[codes[end] - 1])}" for end in (means.argmin(), means.argmax()))
    return f"{result} is a mean over agents that differ widely, from {low} to {high}. Name an agent to get its own."
