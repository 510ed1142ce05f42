"""Leave-one-out neighbours: stored cases as queries against the other stored cases.

Jobs fit and check their models on these, since each case's true answer is known.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.query import present_parts, weight_shares
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array, LruCache
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.view import View, Weights

# A fit compares about this many pairs of cases, which bounds its time,
_MAX_PAIRS = 12_000_000
# but uses enough probes for steady losses, and no more than would still improve them.
MIN_PROBES, MAX_PROBES = 400, 2000
# The probes' texts have about this many words in all, though there are always enough of them for an interval.
_MAX_PROBE_WORDS, _MIN_LONG_PROBES = 250_000, 100
# As many neighbours as any job takes by default.
_SHARED_K = 200
# In a larger pool, one pruned search for each probe is quicker than scoring every pair.
_MAX_DENSE_POOL = 20_000
# Pairs are scored in blocks that fit the processor's cache.
_BLOCK_PAIRS = 1 << 19


class LeaveOneOut(NamedTuple):
    """A sample of cases, the probes, each with its nearest neighbours among the other cases of a pool.

    Attributes:
        parts: The parts (problem text and features) that the cases were compared on.
        pool: Rows of the index, in stored order.
        probes: Positions in `pool` of the cases that act as queries, ascending.
        neighbours: Positions in `pool`, of shape (probes, k), the most similar first.
        similarities: The similarity of each of `neighbours` to its probe.
    """

    parts: Sequence[str]
    pool: Array
    probes: Array
    neighbours: Array
    similarities: Array

    @classmethod
    def search(
        cls, view: View, parts: Sequence[str], pool: Array, k: int, weights: Weights, max_probes: int = MAX_PROBES
    ) -> "LeaveOneOut":
        """Sample probes from `pool`, and find the `k` nearest neighbours of each."""
        shares = weight_shares(dict.fromkeys(parts), view.schema, weights)
        shares = {name: share for name, share in shares.items() if share}
        texts = [column for name in shares if isinstance(column := view.index.columns[name], TextColumn)]
        n_probes = min(max_probes, max(MIN_PROBES, _MAX_PAIRS // len(pool)))
        if words := sum(float(column.sizes.data[pool].clip(0).mean()) for column in texts):
            n_probes = min(n_probes, max(_MIN_LONG_PROBES, int(_MAX_PROBE_WORDS / words)))
        probes = sample_positions(len(pool), n_probes)
        search = _search_each if len(pool) > _MAX_DENSE_POOL else _score_all_pairs
        if not texts:
            return cls(parts, pool, probes, *search(view, shares, pool, probes, k))
        # Comparing texts is most of a fit's cost, so jobs that are fitted on the same cases share one search.
        k_shared = max(k, _SHARED_K)
        recent: LruCache = view.cached("text neighbours", lambda: LruCache(2))
        key = (tuple(shares.items()), pool.tobytes(), n_probes, k_shared)
        neighbours, similarities = recent.get_or_make(key, lambda: search(view, shares, pool, probes, k_shared))
        return cls(parts, pool, probes, neighbours[:, :k], similarities[:, :k])


def in_stored_order(view: View, mask: Array) -> Array:
    """The rows of `mask`, in an order that does not depend on how this index came to be built."""
    rows = mask.nonzero()[0]
    return np.asarray(rows[np.argsort(view.index.slots.data[rows], kind="stable")])


def sample_positions(count: int, limit: int) -> Array:
    """At most `limit` of the positions below `count`, ascending, and the same on every run."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(count).choice(count, limit, replace=False))


def similarity_tables(view: View, parts: Sequence[str], queries: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """For each part: the similarity of each of `queries` to each of `rows`, and which queries have that part."""
    # Read from the store only if some column cannot compare from its own arrays.
    stored_parts = cache(partial(_stored_parts, view, queries))

    def values_of(name: str) -> list[Any]:
        return [case.get(name) for case in stored_parts()]

    for name in parts:
        yield view.index.columns[name].between(queries, rows, partial(values_of, name))


def nearest_in_table(table: Array, probes: Array, k: int) -> tuple[Array, Array]:
    """The columns and values of the `k` highest in each row of `table`, leaving out the probe's own column.

    Among equals the last column comes first. The probes' own cells are overwritten.
    """
    table[np.arange(len(probes)), probes] = -1
    # A float's bits sort as the float does, so the column can ride in the low half of one integer key.
    bits = table.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
    keys = (bits << 32) | np.arange(table.shape[1])
    k = min(k, table.shape[1] - 1)
    # Partitioning first pays only when it discards most of the row.
    if table.shape[1] > 4 * k:
        keys = np.partition(keys, -k, axis=1)[:, -k:]
    columns = np.sort(keys, axis=1)[:, : -k - 1 : -1] & 0xFFFFFFFF
    return columns, np.take_along_axis(table, columns, axis=1).astype(np.float64)


def _score_all_pairs(view: View, shares: Mapping[str, float], pool: Array, probes: Array, k: int) -> tuple[Array, ...]:
    # A text's table comes from one pass over its inverted lists, so it is made for all the probes at once.
    texts = [name for name in shares if view.schema.parts[name].traits.text]
    others = [name for name in shares if name not in texts]
    text_tables = list(similarity_tables(view, texts, pool[probes], pool))
    n_blocks = min(len(probes), 1 + len(probes) * len(pool) // _BLOCK_PAIRS)
    blocks = []
    for positions in np.array_split(np.arange(len(probes)), n_blocks):
        block = probes[positions]
        total = np.zeros((len(block), len(pool)), np.float32)
        present_share = np.zeros(len(block), np.float32)
        sliced = ((table[positions], present[positions]) for table, present in text_tables)
        tables = chain(sliced, similarity_tables(view, others, pool[block], pool))
        for share, (table, present) in zip(map(shares.__getitem__, texts + others), tables, strict=True):
            table *= share
            total += table
            present_share += present * np.float32(share)
        total /= np.maximum(present_share, 1e-30)[:, None]
        blocks.append(nearest_in_table(total, block, k))
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


def _search_each(view: View, shares: Mapping[str, float], pool: Array, probes: Array, k: int) -> tuple[Array, ...]:
    position_of = np.full(len(view.index), -1)
    position_of[pool] = np.arange(len(pool))
    in_pool = position_of >= 0
    neighbours, similarities = np.zeros((len(probes), k), np.int64), np.zeros((len(probes), k))
    for probe, (row, parts) in enumerate(zip(pool[probes], _stored_parts(view, pool[probes]), strict=True)):
        own_shares = weight_shares({name: parts[name] for name in shares if name in parts}, view.schema, shares)
        scorers = [(share, view.index.columns[name].scores(parts[name])) for name, share in own_shares.items()]
        in_pool[row] = False
        rows, scores = topk.top_k(scorers, len(in_pool), in_pool, k, 0)
        in_pool[row] = True
        best = np.lexsort((position_of[rows], scores))[: -k - 1 : -1]
        neighbours[probe], similarities[probe] = position_of[rows[best]], scores[best]
    return neighbours, similarities


def _stored_parts(view: View, rows: Array) -> list[dict[str, Any]]:
    return [present_parts(view.schema, body.get("problem"), body.get("features", {})) for body in view.bodies(rows)]
