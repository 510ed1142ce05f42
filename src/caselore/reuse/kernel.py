"""What the jobs share: their tuned settings, how neighbours vote, and fits on the casebook's own history."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from caselore.cases.records import Value
from caselore.retain.books import job_settings
from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import Peers
from caselore.retrieve.view import View
from caselore.reuse import fit_cache
from caselore.reuse.fit_cache import Settled

T = TypeVar("T")

ENOUGH = 10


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
        probes = leave_one_out.spread(len(pool), max(400, min(2000, 25_000_000 // len(pool))))
        counted = _rarity_rows(view, names, int(view.index.slots.data[pool[-1]]))
        with nullcontext() if counted is None else leave_one_out.rarity_among(view, counted):
            return cls(names, pool, probes, leave_one_out.peers(view, names, tuned.weights, pool, probes, tuned.k))


def _rarity_rows(view: View, names: Sequence[str], last: int) -> Array | None:
    """The rows that say how rare a word is, for a fit up to the slot `last`. Later ones would change the fit."""
    if not leave_one_out.go_by_rarity(view, names) or view.partial:
        return None
    return np.asarray(view.index.population.live.data & (view.index.slots.data <= last))


def fitted(view: View, key: Hashable, names: Sequence[str], settled: Settled, fit: Callable[[View, Array], T]) -> T:
    """`fit(view, pool)` on the settled history, for queries with the named parts. It is kept while that is."""

    def current() -> T:
        place, pool = fit_cache.place(view, key), settled.pool
        counted = _rarity_rows(view, names, int(view.index.slots.data[pool[-1]])) if len(pool) else None
        if (kept := view.index.fits.get(place)) and not (
            kept[0] is pool and (counted is None or fit_cache.same_rows(kept[1], counted))
        ):
            del view.index.fits[place]
        made: T = view.index.fits.get_or_make(place, lambda: (pool, counted, fit(view.before(settled.end), pool)))[2]
        return made

    return view.cached(("fit", key), current)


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
