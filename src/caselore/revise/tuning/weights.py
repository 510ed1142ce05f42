"""Learning how much each part should count, so that the nearest cases are the least misleading."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.kernel import Trial

_POOL, _PROBES, _CELLS = 4000, 1500, 40_000_000
_RIVALS, _ROUNDS, _STEPS = 120, 3, 20
_SHARPNESS = 20


class Bench:
    """A sample of cases with each part's similarities worked out once, so that trying new weights is quick."""

    def __init__(self, view: View, names: Sequence[str], rows: Array) -> None:
        shrunk = min(1, (_CELLS / (len(names) * min(len(rows), _POOL) * min(len(rows), _PROBES))) ** 0.5)
        self.pool = rows[leave_one_out.spread(len(rows), int(min(len(rows), _POOL) * shrunk))]
        self.probes = leave_one_out.spread(len(self.pool), int(min(len(rows), _PROBES) * shrunk))
        self.names = names
        self._tables = np.empty((len(names), len(self.probes), len(self.pool)), np.float32)
        self._given = np.empty((len(names), len(self.probes)), np.float32)
        for place, part in enumerate(leave_one_out.tables(view, names, self.pool[self.probes], self.pool)):
            self._tables[place], self._given[place] = part

    def trial(self, weights: Array, k: int, without: Array | None = None) -> Trial:
        """Each probe with its `k` nearest under these weights, none of them among the places `without`."""
        weights = weights.astype(np.float32)
        table = np.tensordot(weights, self._tables, 1) / np.maximum(weights @ self._given, 1e-30)[:, None]
        if without is not None:
            table[:, without] = -1
        given = [name for name, has in zip(self.names, self._given, strict=True) if has.any()]
        return Trial(given, self.pool, self.probes, leave_one_out.closest(table, self.probes, k))

    def learned(self, start: Array, disagreement: Callable[[Trial], Array], held_out: Array) -> Array:
        """Neighbourhood components analysis, on the probes that are not `held_out`, and without them as neighbours."""
        lines, without = (~held_out).nonzero()[0], self.probes[held_out]
        origin = np.log(_SHARPNESS * np.maximum(start / start.sum(), 1e-3 / len(start)))
        logs, speed = origin.copy(), np.zeros(len(start))
        for _ in range(_ROUNDS):
            trial = self.trial(np.exp(logs), min(_RIVALS, len(self.pool) - len(without) - 1), without)
            apart = disagreement(trial)[lines].astype(np.float32)
            apart /= apart.mean() + 1e-30
            parts = self._tables[:, lines[:, None], trial.near.places[lines]].reshape(len(start), -1)
            for _ in range(_STEPS):
                weights = np.exp(logs)
                pull = (weights.astype(np.float32) @ parts).reshape(apart.shape)
                chances = np.exp(np.maximum(pull - pull.max(axis=1, keepdims=True), -40))
                chances /= chances.sum(axis=1, keepdims=True)
                blame = chances * (apart - (chances * apart).sum(axis=1, keepdims=True))
                slope = (weights * (parts @ blame.ravel()) + 0.3 * (logs - origin)) / len(lines)
                speed = 0.7 * speed + 0.3 * slope**2
                logs -= 0.15 * slope / np.sqrt(speed + speed.mean() / 4 + 1e-20)
        return np.asarray(np.exp(logs) / np.exp(logs).mean())

    def named(self, weights: Array) -> Mapping[str, float]:
        return {name: float(f"{weight:.3g}") for name, weight in zip(self.names, weights, strict=True)}
