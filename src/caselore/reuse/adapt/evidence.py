"""What the past says about one action, among the cases that matter for it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.features import Category
from caselore.cases.query import weight_shares
from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse.adapt.library import Library, Steps

_BACKGROUND, _CITED = 400, 5
# How many standard errors must set a group apart from the other cases before it alone is believed.
_APART = 3.3
_CLOSE = 0.8


class Finding(NamedTuple):
    """A mean over a `group` of cases, which `where` describes. `expected` allows for how few they are."""

    total: float
    tries: int
    expected: float
    where: str
    group: Array
    others: tuple[float, int] | None

    def figures(self, *, opposite: bool = False) -> str:
        """Such as "9 of 10 similar cases". With `opposite`, it counts the zeros."""

        def fraction(total: float, tries: int) -> str:
            return f"{round(tries - total if opposite else total):,} of {tries:,}"

        against = f", against {fraction(*self.others)} others" if self.others else ""
        return f"{fraction(self.total, self.tries)} {self.where}{against}"


class Evidence:
    """The query's neighbours, failed ones too and the nearest first, and then a sample of the other cases."""

    def __init__(self, view: View, library: Library, near: Found) -> None:
        def sampled() -> Array:
            rows = leave_one_out.in_stored_order(view, library.planned(view))
            return np.asarray(rows[leave_one_out.spread(len(rows), _BACKGROUND)][::-1])

        background = view.cached("background plans", sampled)
        self._view, self.library = view, library
        self.rows = np.concatenate([near.rows, background[~np.isin(background, near.rows)]])
        self.closeness = np.zeros(len(self.rows))
        self.closeness[: len(near.rows)] = near.similarities / near.similarities.max(initial=1e-300)
        self.sound = library.sound(view)[self.rows]
        self.steps = library.steps(self.rows)

    @cached_property
    def _groups(self) -> tuple[list[str], Array]:
        """The closest cases, and for each part of the query, the cases that share it."""
        view, names, masks = self._view, ["similar cases"], [self.closeness >= _CLOSE]
        for name, share in weight_shares(view.query.parts, view.schema, None).items():
            if share:
                feature, value = view.schema.parts[name], view.query.parts[name]
                exact = type(feature) is Category and not feature.table
                names.append(f"cases with {name} {quote(value)}" if exact else f"cases with similar {name}")
                scores = view.scores[name].at(self.rows)
                masks.append(scores > scores.max() / 2)
        return names, np.array(masks)

    def finding(self, cases: Array, values: Array, *, above: bool = False) -> Finding:
        """The mean of `values`, from 0 to 1, in the group that stands out most, or else in the closest cases.

        With `above`, only a group whose mean is higher than the others' can stand out.
        """
        names, groups = self._groups
        values = values.astype(np.float64)
        inside, tries, mean = groups[:, cases], len(cases), float(values.mean())
        counts, totals = inside.sum(axis=1), inside @ values
        apart = (totals - counts * mean) / np.sqrt(mean * (1 - mean) * counts * (1 - counts / tries) + 1e-9)
        apart = apart if above else np.abs(apart)
        # Of equals the last wins, since a named part says more than "similar".
        best = len(names) - 1 - int(np.where(counts > 2, apart, 0)[::-1].argmax())
        stands_out, usual = counts[best] > 2 and apart[best] > _APART, (mean * tries + 0.5) / (tries + 1)
        if not stands_out and counts[best := 0] < max(2, min(5, tries / 4)):
            return Finding(mean * tries, tries, usual, "cases", np.ones(len(self.rows), bool), None)
        total, count, doubt = float(totals[best]), int(counts[best]), 1 if stands_out else max(0.5, tries / 10)
        others = (mean * tries - total, tries - count) if stands_out else None
        return Finding(total, count, (total + doubt * usual) / (count + doubt), names[best], groups[best], others)

    def support(self, cases: Array, agrees: Array) -> Finding:
        """The group that speaks for a change: the usual finding, or else a few cases of which most agree."""
        found, (names, groups) = self.finding(cases, agrees, above=True), self._groups
        counts, totals = groups[:, cases].sum(axis=1), groups[:, cases] @ agrees.astype(np.float64)
        leads = 2 * totals - counts
        if found.others or 2 * found.total > found.tries or leads.max() <= 0:
            return found
        best = len(names) - 1 - int(leads[::-1].argmax())
        total, count = float(totals[best]), int(counts[best])
        others = (float(agrees.sum()) - total, len(cases) - count) if count < len(cases) else None
        return Finding(total, count, total / count, names[best], groups[best], others)

    def of_action(self, action: int) -> Steps:
        return self.steps.part((self.steps.actions == action).nonzero()[0])

    def cited(self, cases: Array, group: Array | None = None) -> tuple[str, ...]:
        """The ids of the nearest of `cases`, within `group`."""
        places = np.unique(cases if group is None else cases[group[cases]])
        return tuple(self._view.ids(self.rows[places[:_CITED]]))


def settled(steps: Steps) -> Steps:
    """Each case's last judged step, since one that failed and then passed did its job."""
    judged = steps.part(~np.isnan(steps.verdicts))
    return judged.part(np.diff(judged.cases, append=-1) != 0)
