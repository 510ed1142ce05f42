"""The best k cases by a score that may differ from their similarity."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from caselore.cases import values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.retrieve import usefulness
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View

_RANKS = ("similarity", "usefulness")
Discount = Callable[[Mapping[str, Any]], float]


def best(view: View, k: int, floor: float, rank: str, discount: Discount | None) -> tuple[Found, list[float] | None]:
    """The cases, and their scores unless those are their similarities."""
    if values.text(rank, "rank") not in _RANKS:
        raise InputError(f"There is no rank {shown(rank)}. {suggestion(rank, _RANKS)}")
    if discount is not None and not callable(discount):
        raise InputError(f"discount must be a function of a case's meta, not {shown(discount)}.")
    if rank == "similarity" and discount is None:
        return view.nearest(k, floor=floor), None
    found = view.leaders(len(view.index) + 1, floor=floor)
    scores = usefulness.adjusted(view, *found) if rank == "usefulness" else found.similarities
    if discount is not None:
        places, scores = _discounted(view, found.rows, scores, k, discount)
        found = found.part(places)
    places = view.index.ties.ranked(found.rows, scores, k)
    return found.part(places), [round(each, 12) or each for each in scores[places].tolist()]


def _discounted(view: View, rows: Array, scores: Array, k: int, discount: Discount) -> tuple[Array, Array]:
    """Discounts only lower scores, so cases are read, best first, until the rest cannot reach the top."""
    order, lowered = np.argsort(-scores, kind="stable"), np.zeros(0)
    while len(lowered) < len(order):
        needed = np.sort(lowered)[-k] if len(lowered) >= k else 0.0
        some = order[len(lowered) : len(lowered) + max(k, len(lowered) // 2)]
        if not scores[some[0]]:
            # Nothing is left to lower, though these may be needed to make up the count.
            return order, np.pad(lowered, (0, len(order) - len(lowered)))
        if not len(some := some[scores[some] >= needed]):
            break
        factors = [
            values.number(discount(body.get("meta", {})), "A discount", 0, 1) for body in view.bodies(rows[some])
        ]
        lowered = np.append(lowered, scores[some] * factors)
    return order[: len(lowered)], lowered
