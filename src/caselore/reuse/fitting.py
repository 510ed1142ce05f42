"""What the jobs share: their tuned settings, how neighbours vote, and fits on the casebook's own history."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from caselore.cases.records import Value
from caselore.retain.settings import job_settings
from caselore.retrieve import peers
from caselore.retrieve.arrays import Array
from caselore.retrieve.peers import Peers
from caselore.retrieve.view import View

T = TypeVar("T")

ENOUGH = 10
_GROWTH = 1.03


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuned(Value):
    """A job's settings. With no `weights`, the schema's hold. `shrinkage` multiplies the pull toward the overall."""

    k: int
    shrinkage: float = 1.0
    weights: Mapping[str, float] | None = None

    def stored(self, view: View, key: str) -> "Tuned":
        """The settings that `tune` stored under `key`, or else these."""
        found = view.session.settings.tuning.get(key)
        return self if found is None else replace(self, **job_settings(key, found))

    @property
    def key(self) -> Hashable:
        return self.k, self.shrinkage, tuple((self.weights or {}).items())


class Trial(NamedTuple):
    """Some of a `pool` of rows, as queries with the named parts, each with its nearest others in the pool."""

    names: Sequence[str]
    pool: Array
    probes: Array
    near: Peers

    @classmethod
    def of(cls, view: View, names: Sequence[str], tuned: Tuned, pool: Array) -> "Trial":
        probes = peers.spread(len(pool), max(400, min(2000, 25_000_000 // len(pool))))
        return cls(names, pool, probes, peers.peers(view, names, tuned.weights, pool, probes, tuned.k))


class _Fit(NamedTuple):
    """A fit, with the rows and the lines of the outcome log that it saw."""

    pool: Array
    lines: Array
    made: Any


def fitted(view: View, key: Hashable, eligible: Array, fit: Callable[[Array], T], *, by_outcomes: bool = True) -> T:
    """`fit(pool)`, reused while the casebook has only grown a little."""

    def current() -> T:
        pool, outcomes = peers.in_stored_order(view, eligible), view.index.outcomes
        pooled = np.zeros(len(view.index.current.data), bool)
        pooled[view.index.slots.data[pool]] = by_outcomes
        counted = outcomes.in_force(view.query.as_of) & pooled[outcomes.slots.data]
        # A query about the past, or about a stored case, needs a fit of its own and must not displace the usual one.
        place = (view.scope[0], view.query.as_of is None, view.query.origin is None, key)
        kept: _Fit | None = view.index.fits.get(place)
        if kept is not None:
            grown = len(pool) > _GROWTH * len(kept.pool) or np.count_nonzero(counted) > _GROWTH * len(kept.lines)
            # A fit that has seen what is now hidden or corrected would leak it into the answer.
            if grown or not eligible[kept.pool].all() or not counted[kept.lines].all():
                view.index.fits.pop(place, None)
        made: T = view.index.fits.made(place, lambda: _Fit(pool, counted.nonzero()[0].astype(np.int32), fit(pool))).made
        return made

    return view.remembered(("fit", key), current)


def votes(similarities: Array, powers: Any) -> Array:
    """For each power, (similarity / best similarity) ** power. The best is first along the last axis."""
    relative = np.log(np.maximum(similarities / np.maximum(similarities[..., :1], 1e-300), 1e-30)).astype(np.float32)
    # The floor keeps clear of denormal numbers, which are slow.
    return np.asarray(np.exp(np.maximum(np.multiply.outer(np.float32(powers), relative), -40)) * (similarities > 0))


def credence(losses: Array, count: int, doubt: float, prior: Any = 1.0) -> Array:
    """Weights for rival methods, from their summed losses on `count` cases. Blending is steadier than picking."""
    shares = prior * np.exp((losses.min() - losses) / (2 * doubt * losses.min() / max(count, 1) + 1e-300))
    shares[shares < 1e-3 * shares.max()] = 0
    return np.asarray(shares / shares.sum())
