"""Searching for a job's settings by cross-validation inside the casebook."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from caselore.cases.features import Unregistered
from caselore.cases.records import Value
from caselore.retain.books import Book
from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.kernel import Tuned
from caselore.revise import jobs
from caselore.revise.tuning.estimates import Estimates
from caselore.revise.tuning.job import Job
from caselore.revise.tuning.plans import Plans
from caselore.revise.tuning.routes import Routes
from caselore.revise.tuning.weights import Bench

_FEWEST = 40
_FOLDS = 2
_SHRINKAGES = (0.3, 3.0)


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuning(Value):
    """`before` and `after` are errors on held-out cases, so lower is better. `settings` are those now in force."""

    job: str
    result: str | None
    kept: bool
    metric: str
    before: float | None
    after: float | None
    cases: int
    settings: Tuned
    note: str

    def __str__(self) -> str:
        figures = "" if self.before is None else f"{self.metric} {self.before:.4g} before, {self.after:.4g} after. "
        return f"{self.job}{f' {self.result}' if self.result else ''}: {figures}{self.note}"


def tune(view: View, name: str, result: str | None, costs: Mapping[str, float] | None) -> Tuning:
    if (result := jobs.target(view.session.settings, name, result, costs)) is not None:
        return _searched(view, Estimates(view, result), name, result)
    return _searched(view, Plans(view) if name == "adapt" else Routes(view, costs), name, None)


def _searched(view: View, job: Job, called: str, result: str | None) -> Tuning:
    current, rows = job.defaults.stored(view, job.key), leave_one_out.in_stored_order(view, job.eligible)
    names = [
        name
        for name, part in view.schema.parts.items()
        if part.weight and not isinstance(part, Unregistered) and name != result
    ]
    unchanged = Tuning(
        job=called,
        result=result,
        kept=False,
        metric=job.metric,
        before=None,
        after=None,
        cases=len(rows),
        settings=current,
        note="",
    )
    if len(rows) < _FEWEST or not names:
        return replace(unchanged, note=f"Tuning needs {_FEWEST} cases to learn from, and a part with some weight.")
    bench = Bench(view, names, rows)
    declared = np.array([view.schema.parts[name].weight for name in names])
    weights = np.array([(current.weights or {}).get(name, view.schema.parts[name].weight) for name in names])
    best, before = current, job.losses(bench.trial(weights, current.k), current)

    losses, learned = _cross_validated(bench, job, declared, current)
    if _wins(losses, before):
        best, weights = replace(current, weights=bench.named(learned)), learned
    else:
        losses = before

    # Measured from the learned weights on the cases that taught them, so only the difference is carried over.
    rivals = [replace(best, k=k) for k in job.sizes] + [replace(best, shrinkage=s) for s in _SHRINKAGES]
    rivals = [each for each in rivals if each != best]
    start = before if best == current else job.losses(bench.trial(weights, best.k), best)
    tried = [job.losses(bench.trial(weights, each.k), each) for each in rivals]
    if _wins(tried[winner := int(np.argmin([each.mean() for each in tried]))], start):
        best, losses = rivals[winner], losses + tried[winner] - start

    note = "The new settings won, and were kept." if best != current else "Nothing clearly won, so nothing changed."
    figures = {"before": float(before.mean()), "after": float(losses.mean())}
    return replace(unchanged, kept=best != current, cases=len(bench.pool), settings=best, note=note, **figures)  # type: ignore[arg-type]


def _cross_validated(bench: Bench, job: Job, start: Array, tuned: Tuned) -> tuple[Array, Array]:
    """Each probe's loss under weights learned without it, and the mean of those weights."""
    folds = np.random.default_rng(0).permutation(len(bench.probes)) % _FOLDS
    losses, learned = np.zeros(len(folds)), []
    for fold in range(_FOLDS):
        learned.append(bench.learned(start, job.disagreement, folds == fold))
        losses[folds == fold] = job.losses(bench.trial(learned[-1], tuned.k), tuned)[folds == fold]
    return losses, np.mean(learned, axis=0)


def _wins(ours: Array, theirs: Array) -> bool:
    """By more than chance would explain, and by enough to matter."""
    gains = theirs - ours
    return bool(gains.mean() > max(1.5 * gains.std() / len(gains) ** 0.5, 0.003 * theirs.mean(), 1e-12))


def store(book: Book, key: str, settings: Tuned | None) -> bool:
    """Store a job's settings, or with None remove them, and say whether it had any."""
    with book.writing() as session:
        tuning = dict(session.settings.tuning)
        had = tuning.pop(key, None) is not None
        session.settings = replace(session.settings, tuning=tuning | ({key: settings.to_dict()} if settings else {}))
    return had
