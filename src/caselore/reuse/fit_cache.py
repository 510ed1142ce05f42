"""The part of the history that fits are made on.

It depends on the stored data alone, so every process fits alike, and it moves only when the history has grown by a
step, so most writes cost no fit. It runs from the start to the end of the write that completed the last step.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.log_columns import LogPosition
from caselore.retrieve.view import View

_STEPS = sorted({0, *(int(1.03**power) for power in range(750))})
# Past this many cases, finding where their write ended takes longer than a query, so the step itself is the end.
_MANY = 20_000


class Basis(NamedTuple):
    """The outcomes that a fit learns from: those with any of these results, where None is success."""

    quantities: tuple[str | None, ...]
    agent: str | None = None


class Settled(NamedTuple):
    """Rows in stored order, and their `lines` of the outcome log, which are those numbered below `end`."""

    pool: Array
    lines: Array
    end: int


class _Followed(NamedTuple):
    settled: Settled
    later: Array
    steps: tuple[int, int]
    eligible: Array
    mark: LogPosition | None


def _step(count: int) -> int:
    return _STEPS[bisect_right(_STEPS, count) - 1]


def _replaying(view: View, since: Array) -> bool:
    """Whether `as_of` cuts the history. Queries that walk through one import would otherwise each need a fit."""
    return view.query.as_of is not None and bool(since.max(initial=view.query.as_of) > view.query.as_of)


def place(view: View, key: object) -> tuple[object, ...]:
    # A query about the past, or about a stored case, must not displace what the usual ones need.
    return view.scope[0], view.query.as_of is None, view.query.origin is None, key


def cases(view: View, eligible: Array, key: object) -> Settled:
    """For a fit that reads no outcomes. While nothing in it changes, its pool is the very same object."""
    return view.cached(("settled cases", key), lambda: _cases(view, eligible, key))


def _cases(view: View, eligible: Array, key: object) -> Settled:
    where, slots = place(view, ("settled cases", key)), view.index.slots.data
    count = int(np.count_nonzero(eligible))
    last, kept, settled = view.index.fits.get(where, (-1, None, None))
    if np.count_nonzero(eligible & (slots <= last)) != _step(count) or not (eligible & (slots == last)).any():
        last = int(np.sort(slots[eligible])[_step(count) - 1]) if count else -1
    if view.partial:
        within = eligible
    elif view.session.slots > _MANY or _replaying(view, view.index.since.data):
        within = eligible & (slots <= last)
    else:
        # A later write to a case replaces its `seq`, but the lowest from here on is still that of their arrival.
        sql = "SELECT slot FROM cases WHERE book = ? AND slot >= ? ORDER BY seq + 0, slot DESC LIMIT 1"
        within = eligible & (slots <= max((slot for (slot,) in view.session.rows(sql, last)), default=last))
    if kept is None or not same_rows(kept, within):
        settled = Settled(leave_one_out.in_stored_order(view, within), np.zeros(0, np.int32), 0)
    view.index.fits.pop(where, None)
    return view.index.fits.get_or_make(where, lambda: (last, within.copy(), settled))[2]  # type: ignore[no-any-return]


def same_rows(earlier: Array, mask: Array) -> bool:
    return np.array_equal(earlier, mask[: len(earlier)]) and not mask[len(earlier) :].any()


def outcomes(view: View, eligible: Array, basis: Basis) -> tuple[Settled, Array]:
    """The same for a fit on outcomes, with the lines that came later. `eligible` rows are those that have some."""

    def followed() -> tuple[Settled, Array]:
        where = place(view, ("settled outcomes", basis))
        kept: _Followed | None = view.index.fits.pop(where, None)
        now = kept and _extended(view, eligible, basis, kept)
        if now is None:
            now = _found(view, eligible, basis)
            if kept and all(map(np.array_equal, kept.settled[:2], now.settled[:2])):
                now = now._replace(settled=now.settled._replace(pool=kept.settled.pool))
        view.index.fits.get_or_make(where, lambda: now)
        return now.settled, now.later

    return view.cached(("settled", basis), followed)


def _counted(view: View, basis: Basis, lines: Array | slice) -> Array:
    log = view.index.outcomes
    counted = np.any([~np.isnan(log.amounts(name)[lines]) for name in basis.quantities], axis=0)
    return np.asarray(counted & log.in_force(view.query.as_of, lines) & log.by(basis.agent, lines))


def _found(view: View, eligible: Array, basis: Basis) -> _Followed:
    index, log = view.index, view.index.outcomes
    rows, owners = leave_one_out.in_stored_order(view, eligible), index.places(log.slots.data)
    pooled = np.zeros(index.place_count, bool)
    pooled[index.places(index.slots.data[rows])] = True
    lines = (_counted(view, basis, slice(None)) & pooled[owners]).nonzero()[0].astype(np.int32)
    lines = lines[np.argsort(log.numbers.data[lines], kind="stable")]
    numbers, steps = log.numbers.data[lines], (_step(len(lines)), _step(len(rows)))
    firsts = np.full(index.place_count, len(lines))
    np.minimum.at(firsts, owners[lines], np.arange(len(lines)))
    firsts = firsts[index.places(index.slots.data[rows])]
    if view.partial or not len(lines):
        end = len(log.row_of_line.data)
    else:
        # Cases count as well as outcomes, or a long log on a few would keep the others out.
        last = lines[max(steps[0] - 1, np.sort(firsts)[steps[1] - 1])]
        end = 1 + (int(log.numbers.data[last]) if _replaying(view, log.since.data) else _last_of_write(view, last))
    count = int(np.searchsorted(numbers, end))
    mark = log.mark() if view.query.as_of is None else None
    return _Followed(Settled(rows[firsts < count], lines[:count], end), lines[count:], steps, eligible.copy(), mark)


def _last_of_write(view: View, row: int) -> int:
    """The number of the last line that was written together with this one."""
    log, table = view.index.outcomes, "FROM outcomes WHERE book = ?"
    known = (int(column.data[row]) for column in (log.slots, log.until, log.at, log.numbers))
    ((seq,),) = view.session.rows(f"SELECT seq {table} AND slot = ? AND until = ? AND at = ? AND line = ?", *known)
    return int(view.session.rows(f"SELECT line {table} AND seq = ? ORDER BY line DESC LIMIT 1", seq)[0][0])


def _extended(view: View, eligible: Array, basis: Basis, kept: _Followed) -> _Followed | None:
    """What `_found` would give, from the writes since `kept`; or None if they may have touched the settled part."""
    if kept.mark is None or not len(kept.settled.lines):
        return None
    index, log, known = view.index, view.index.outcomes, len(kept.eligible)
    added, changed = log.after(kept.mark)
    moved = np.concatenate([(kept.eligible != eligible[:known]).nonzero()[0], known + eligible[known:].nonzero()[0]])
    theirs = log.by_slot.of_each(np.unique(index.slots.data[moved]))[1]
    theirs = theirs[_counted(view, basis, theirs)]
    if (log.numbers.data[np.concatenate([changed, theirs])] < kept.settled.end).any():
        return None

    def still(lines: Array) -> Array:
        rows = index.current.data[log.slots.data[lines]]
        return np.asarray(lines[_counted(view, basis, lines) & eligible[rows] & (rows >= 0)])

    later = kept.later
    if len(changed) or (moved < known).any() or (theirs < kept.mark.lines).any():
        later = still(np.union1d(later, theirs[theirs < kept.mark.lines]))
    later = np.concatenate([later, still(added)])
    if (_step(len(kept.settled.lines) + len(later)), _step(int(np.count_nonzero(eligible)))) != kept.steps:
        return None
    return _Followed(kept.settled, later, kept.steps, eligible.copy(), log.mark())
