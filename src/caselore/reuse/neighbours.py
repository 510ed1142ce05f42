"""What a job works from: its settings for finding neighbours, and the outcomes observed on them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from caselore.cases.records import Value
from caselore.retain.books import job_settings
from caselore.retrieve.arrays import Array, ranges
from caselore.retrieve.view import Found, View

# What outcomes measure: a result by its name, or success.
Quantity = str | None
SUCCESS: Quantity = None
# The agent code of an outcome that names no agent.
NO_AGENT = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuned(Value):
    """A job's settings, as `tune` learns them.

    Attributes:
        k: How many neighbours the job consults.
        shrinkage: Multiplies the pull of a prediction toward the casebook's overall figure.
        weights: Each part's weight in the similarity, or None for the schema's weights.
    """

    k: int
    shrinkage: float = 1.0
    weights: Mapping[str, float] | None = None


def cache_key(tuned: Tuned) -> Hashable:
    """These settings in a hashable form."""
    return tuned.k, tuned.shrinkage, tuple((tuned.weights or {}).items())


def tuned_settings(view: View, tuning_key: str, defaults: Tuned) -> Tuned:
    """The settings that `tune` stored under `tuning_key`, or else the defaults."""
    stored = view.settings.tuning.get(tuning_key)
    return defaults if stored is None else replace(defaults, **job_settings(tuning_key, stored))


def restrict(mask: Array, condition: Array) -> Array:
    """`mask & condition`. It is `mask` itself if that loses nothing, so that `is` can tell when searches agree."""
    return mask if condition[mask].all() else np.asarray(mask & condition)


class Observations(NamedTuple):
    """One quantity as observed on some cases, with an element for each outcome that reports it.

    Attributes:
        cases: The position of the outcome's case among the rows asked about.
        agents: The agent's code, which is 1 more than its place in the index's agent names, or `NO_AGENT`.
        values: The success or result.
        times: When the outcome happened.
    """

    cases: Array
    agents: Array
    values: Array
    times: Array

    @classmethod
    def on_rows(cls, view: View, rows: Array, quantity: Quantity, *, in_order: bool = False) -> "Observations":
        """The observations on these rows that the view may see.

        With `in_order` they come by case and then as stored, whichever way this index came to be built.
        """
        log = view.index.outcomes
        cases, lines, _ = log.by_slot.of_each(view.index.slots.data[rows])
        if in_order:
            order = np.argsort(cases << 32 | log.numbers.data[lines], kind="stable")
            cases, lines = cases[order], lines[order]
        visible = log.in_force(view.query.as_of, lines)
        values = log.amounts(quantity)[lines]
        visible &= ~np.isnan(values)
        lines = lines[visible]
        return cls(cases[visible], log.agents.data[lines] + 1, values[visible], log.at.data[lines])

    @classmethod
    def on_neighbours(cls, view: View, rows: Array, quantity: Quantity) -> "Observations":
        """`on_rows` in order, for the neighbours of several queries end to end, among which a row may recur."""
        distinct, positions = np.unique(rows, return_inverse=True)
        observed = cls.on_rows(view, distinct, quantity, in_order=True)
        cases, entries = entries_of(observed.cases, positions)
        return observed.take(entries)._replace(cases=cases)

    def take(self, which: Array) -> "Observations":
        return Observations(*(column[which] for column in self))

    def tried_by_several(self, n_cases: int) -> Array:
        """For each case, whether more than one agent tried it."""
        any_agent = np.zeros(n_cases, self.agents.dtype)
        any_agent[self.cases] = self.agents
        return np.bincount(self.cases, self.agents != any_agent[self.cases], n_cases) > 0


def entries_of(cases: Array, wanted: Array) -> tuple[Array, Array]:
    """For each of the `wanted` cases in turn, its entries in the ascending `cases`: whose each is, and where it is."""
    counts = np.bincount(cases, minlength=wanted.max(initial=-1) + 1)
    starts = counts.cumsum() - counts
    return np.arange(len(wanted)).repeat(counts[wanted]), ranges(starts[wanted], counts[wanted])


class Related(NamedTuple):
    """The neighbours that have anything in common with their query, for a block of queries, end to end.

    Attributes:
        found: All the neighbours, of shape (queries, k).
        mask: Which of those are related.
        rows: The row of each related one.
        queries: Its query's place in the block.
    """

    found: Found
    mask: Array
    rows: Array
    queries: Array

    @classmethod
    def among(cls, found: Found) -> "Related":
        mask = found.similarities > 0
        return cls(found, mask, found.rows[mask], mask.nonzero()[0])

    def of(self, place: int) -> Found:
        """One query's, the most similar first."""
        return self.found.part((place, self.mask[place]))


def group_means(groups: Array, values: Array, n_groups: int = 0) -> Array:
    """The mean of `values` for each code in `groups`, and 0 for a code that does not occur."""
    return np.asarray(np.bincount(groups, values, n_groups) / np.maximum(np.bincount(groups, minlength=n_groups), 1))
