"""Stored cases as queries against each other, which is how methods are checked on a casebook's own history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.query import present_parts, weight_shares
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Population
from caselore.retrieve.columns.sets import SetColumn, TokenColumn
from caselore.retrieve.view import View, Weights

_DENSE = 20_000
_BLOCK = 1 << 19


class Peers(NamedTuple):
    """For each probe, its nearest other cases, most similar first, as places in the pool."""

    places: Array
    similarities: Array


def in_stored_order(view: View, eligible: Array) -> Array:
    """The eligible rows, in an order that does not depend on how this index came to be built."""
    rows = eligible.nonzero()[0]
    return np.asarray(rows[np.argsort(view.index.slots.data[rows], kind="stable")])


def go_by_rarity(view: View, names: Sequence[str]) -> bool:
    """Whether, on any of these parts, two cases' similarity depends on what the other cases hold."""
    columns = [view.index.columns[name] for name in names]
    return any(
        each.feature.rarity if isinstance(each, SetColumn) else isinstance(each, TokenColumn) for each in columns
    )


@contextmanager
def rarity_among(view: View, live: Array) -> Iterator[None]:
    """Meanwhile, words and members are as rare as they are in these rows."""
    ours, theirs = view.index.population, Population()
    theirs.live.replace(live)
    # Every column holds this one object, so it is its contents that are swapped.
    usual, ours.__dict__ = ours.__dict__, theirs.__dict__
    try:
        yield
    finally:
        ours.__dict__ = usual


def spread(count: int, most: int) -> Array:
    """At most `most` places out of `count`, the same on every run."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(count).choice(count, most, replace=False))


def _parts_of(view: View, rows: Array) -> list[dict[str, Any]]:
    return [present_parts(view.schema, body.get("problem"), body.get("features", {})) for body in view.bodies(rows)]


def tables(view: View, names: Sequence[str], ours: Array, theirs: Array) -> Iterator[tuple[Array, Array]]:
    """For each named part, the similarity of each of `ours` to each of `theirs`, and which of `ours` have it."""
    parts = cache(lambda: _parts_of(view, ours))
    for name in names:
        yield view.index.columns[name].between(ours, theirs, lambda name=name: [each.get(name) for each in parts()])  # type: ignore[misc]


def closest(table: Array, own: Array, k: int) -> Peers:
    """The `k` highest of each line of `table`, leaving out the place `own`. Of equals, the latest come first."""
    table[np.arange(len(own)), own] = -1
    # A float's bits order as it does, so the place can ride along in the low half of one sortable key.
    keys = (table.astype(np.float32, copy=False).view(np.int32).astype(np.int64) << 32) | np.arange(table.shape[1])
    k = min(k, table.shape[1] - 1)
    if table.shape[1] > 4 * k:
        keys = np.partition(keys, -k, axis=1)[:, -k:]
    places = np.sort(keys, axis=1)[:, : -k - 1 : -1] & 0xFFFFFFFF
    return Peers(places, np.take_along_axis(table, places, axis=1).astype(np.float64))


def peers(view: View, names: Sequence[str], weights: Weights, pool: Array, probes: Array, k: int) -> Peers:
    """The `k` nearest in `pool` to each of `pool[probes]`, going by the named parts."""
    share = {name: each for name, each in weight_shares(dict.fromkeys(names), view.schema, weights).items() if each}
    if len(pool) > _DENSE:
        return _searched(view, share, pool, probes, k)
    blocks = []
    for some in np.array_split(probes, min(len(probes), 1 + len(probes) * len(pool) // _BLOCK)):
        total, given = np.zeros((len(some), len(pool)), np.float32), np.zeros(len(some), np.float32)
        for weight, (table, has) in zip(share.values(), tables(view, list(share), pool[some], pool), strict=True):
            table *= weight
            total += table
            given += has * np.float32(weight)
        total /= np.maximum(given, 1e-30)[:, None]
        blocks.append(closest(total, some, k))
    return Peers(*map(np.concatenate, zip(*blocks, strict=True)))


def _searched(view: View, share: dict[str, float], pool: Array, probes: Array, k: int) -> Peers:
    place_of = np.full(len(view.index), -1)
    place_of[pool] = np.arange(len(pool))
    among = place_of >= 0
    found = Peers(np.zeros((len(probes), k), np.int64), np.zeros((len(probes), k)))
    for line, (row, parts) in enumerate(zip(pool[probes], _parts_of(view, pool[probes]), strict=True)):
        given = weight_shares({name: parts[name] for name in share if name in parts}, view.schema, share)
        weighted = [(weight, view.index.columns[name].scores(parts[name])) for name, weight in given.items()]
        among[row] = False
        rows, similarities = topk.top_k(weighted, len(among), among, k, 0)
        among[row] = True
        order = np.lexsort((place_of[rows], similarities))[: -k - 1 : -1]
        found.places[line], found.similarities[line] = place_of[rows[order]], similarities[order]
    return found
