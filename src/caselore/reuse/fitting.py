"""What the jobs share: their tuned settings, how neighbours vote, and fits on the casebook's own history."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from caselore.cases.records import Value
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

    neighbours: int
    shrinkage: float = 1.0
    weights: Mapping[str, float] | None = None

    def stored(self, view: View, key: str) -> "Tuned":
        """The settings that `tune` stored under `key`, or else these."""
        found = view.session.settings.tuning.get(key)
        return self if found is None else Tuned(**found)

    @property
    def key(self) -> Hashable:
        return self.neighbours, self.shrinkage, tuple((self.weights or {}).items())


class Trial(NamedTuple):
    """Some of a `pool` of rows, as queries with the named parts, each with its nearest others in the pool."""

    names: Sequence[str]
    pool: Array
    probes: Array
    near: Peers

    @classmethod
    def of(cls, view: View, names: Sequence[str], tuned: Tuned, pool: Array) -> "Trial":
        probes = peers.spread(len(pool), max(400, min(2000, 25_000_000 // len(pool))))
        return cls(names, pool, probes, peers.peers(view, names, tuned.weights, pool, probes, tuned.neighbours))


def fitted(view: View, key: Hashable, eligible: Array, data: Callable[[Array], Array], fit: Callable[[Array], T]) -> T:
    """`fit(pool)`, reused while the casebook has only grown a little. `data(pool)` is what it depends on."""

    def current() -> T:
        pool, key_here = peers.in_stored_order(view, eligible), (view.scope[0], key)
        kept: tuple[Array, Array, T] | None = view.index.fits.get(key_here)
        # A fit that has seen a case which is now hidden or corrected would leak it into the answer.
        stale = kept is None or len(pool) > _GROWTH * len(kept[0]) or not eligible[kept[0]].all()
        if stale or kept is None or not np.array_equal(data(kept[0]), kept[1], equal_nan=True):
            view.index.fits.pop(key_here, None)
        return view.index.fits.made(key_here, lambda: (pool, data(pool), fit(pool)))[2]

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
