"""Learning a job's settings from the casebook's own history.

The parts' weights are learned by neighbourhood components analysis (NCA) under cross-validation. Then a few values
of `k` and of the shrinkage are tried. A change is kept only if it clearly lowers the job's leave-one-out loss.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caselore.cases.records import Value
from caselore.retain import lookup
from caselore.retain.books import Book
from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut, in_stored_order, sample_positions
from caselore.retrieve.view import View
from caselore.reuse.fit_cache import comparable_parts
from caselore.reuse.holdout import PastCase
from caselore.reuse.jobs import Job
from caselore.reuse.kernel import MIN_LOG_WEIGHT
from caselore.reuse.neighbours import Tuned, tuned_settings
from caselore.revise.leaks import MAX_CASES, leak_notes

# With fewer cases, a fold has too few to learn weights from.
_MIN_CASES = 40
_FOLDS = 2
# A third, and three times, the usual pull toward the overall figure.
_SHRINKAGES = (0.3, 3.0)
# A change must win by this many standard errors, and by this share of the loss.
_MIN_STANDARD_ERRORS, _MIN_RELATIVE_GAIN = 1.5, 0.003

# The sample is bounded so that its similarity tables fit in 160 MB.
_MAX_POOL, _MAX_PROBES, _MAX_CELLS = 4000, 1500, 40_000_000
# NCA looks at this many neighbours of each probe. It finds them again after each round of gradient steps.
_NCA_NEIGHBOURS, _NCA_ROUNDS, _NCA_STEPS = 120, 3, 20
# The weights start with this sum, at which a gap of 0.05 in similarity changes a neighbour's odds e-fold.
_NCA_SHARPNESS = 20
# A weight of 0 has no logarithm, so the weights start with at least this share between them.
_NCA_MIN_SHARE = 1e-3
# The L2 penalty on moving a log weight from its declared value.
_NCA_PENALTY = 0.3
# RMSProp's step, and the decay of its mean square. A share of all parts' mean square damps the weakest gradients.
_LEARNING_RATE, _DECAY, _DAMPING = 0.15, 0.7, 0.25


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuning(Value):
    """What `tune` found.

    Attributes:
        job: The job that was tuned.
        result: The result that it was tuned for, if the job is "calibrate".
        kept: Whether new settings won, and were stored.
        metric: What `before` and `after` measure. Lower is better.
        before: The error on held-out cases under the earlier settings, or None if there were too few cases.
        after: That error under the settings now in force, or None.
        cases: How many cases were used.
        settings: The settings now in force.
        note: The conclusion, and a warning about any feature that predicts the result suspiciously well.
    """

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
        subject = f"{self.job} {self.result}" if self.result else self.job
        figures = "" if self.before is None else f"{self.metric} {self.before:.4g} before, {self.after:.4g} after. "
        return f"{subject}: {figures}{self.note}"


def tune(view: View, job: Job) -> Tuning:
    """Search for better settings for `job`. Nothing is stored."""
    current = tuned_settings(view, job.tuning_key, job.defaults)
    rows = in_stored_order(view, job.eligible_rows(view))
    parts = [name for name in comparable_parts(view) if name != job.result]
    report = partial(Tuning, job=job.name, result=job.result, metric=job.loss_name(view))
    if len(rows) < _MIN_CASES or not parts:
        note = f"Tuning needs {_MIN_CASES} cases to learn from, and a part with some weight."
        return report(kept=False, before=None, after=None, cases=len(rows), settings=current, note=note)

    tables = _SimilarityTables(view, parts, rows)
    best, before, after = _search(view, job, tables, current)
    kept = best != current
    note = "The new settings won, and were kept." if kept else "Nothing clearly won, so nothing changed."
    note = " ".join([note, *leak_notes(_past_cases(view, rows), view.schema, job)])
    return report(kept=kept, before=before, after=after, cases=len(tables.pool), settings=best, note=note)


def _past_cases(view: View, rows: Array) -> list[PastCase]:
    """A sample of the cases at these rows, as large as the search for leaks takes."""
    entries = lookup.entries(view.session, *view.stored(rows[sample_positions(len(rows), MAX_CASES)]))
    return [PastCase(position, entry.case, entry.outcomes, {}) for position, entry in enumerate(entries)]


def store(book: Book, key: str, settings: Tuned | None) -> bool:
    """Store a job's settings, or with None remove them, and say whether it had any."""
    with book.writing() as session:
        tuning = dict(session.settings.tuning)
        was_tuned = tuning.pop(key, None) is not None
        if settings:
            tuning[key] = settings.to_dict()
        session.settings = replace(session.settings, tuning=tuning)
    return was_tuned


class _SimilarityTables:
    """A sample of cases with each part's similarities computed once, so that trying new weights is quick."""

    def __init__(self, view: View, parts: Sequence[str], rows: Array) -> None:
        n_pool, n_probes = min(len(rows), _MAX_POOL), min(len(rows), _MAX_PROBES)
        fraction = min(1, (_MAX_CELLS / (len(parts) * n_pool * n_probes)) ** 0.5)
        self.parts = parts
        self.pool = rows[sample_positions(len(rows), int(n_pool * fraction))]
        self.probes = sample_positions(len(self.pool), int(n_probes * fraction))
        self.similarities = np.empty((len(parts), len(self.probes), len(self.pool)), np.float32)
        self._present = np.empty((len(parts), len(self.probes)), np.float32)
        tables = leave_one_out.similarity_tables(view, parts, self.pool[self.probes], self.pool)
        for part, (table, present) in enumerate(tables):
            self.similarities[part], self._present[part] = table, present

    def nearest(self, weights: Array, k: int, excluded: Array | None = None) -> LeaveOneOut:
        """Each probe's `k` nearest under these weights, none of them at the `excluded` positions of the pool."""
        weights = weights.astype(np.float32)
        table = np.tensordot(weights, self.similarities, 1) / np.maximum(weights @ self._present, 1e-30)[:, None]
        if excluded is not None:
            table[:, excluded] = -1
        parts = [name for name, present in zip(self.parts, self._present, strict=True) if present.any()]
        return LeaveOneOut(parts, self.pool, self.probes, *leave_one_out.nearest_in_table(table, self.probes, k))


def _search(view: View, job: Job, tables: _SimilarityTables, current: Tuned) -> tuple[Tuned, float, float]:
    """The best settings, and the mean loss before and after."""

    def losses_with(weights: Array, tuned: Tuned) -> Array:
        return job.losses(view, tables.nearest(weights, tuned.k), tuned)

    declared = {name: view.schema.parts[name].weight for name in tables.parts}
    weights = np.array([(current.weights or {}).get(name, weight) for name, weight in declared.items()])
    best = current
    before = after = losses_with(weights, current)

    # Each probe is scored under weights that were learned without it.
    folds = np.random.default_rng(0).permutation(len(tables.probes)) % _FOLDS
    held_out_losses, learned = np.zeros(len(folds)), []
    for held_out in (folds == fold for fold in range(_FOLDS)):
        learned.append(_nca(tables, np.array(list(declared.values())), partial(job.neighbour_losses, view), held_out))
        held_out_losses[held_out] = losses_with(learned[-1], current)[held_out]
    if _clearly_lower(held_out_losses, before):
        weights, after = np.mean(learned, axis=0), held_out_losses
        best = replace(current, weights=_rounded_by_name(tables.parts, weights))

    # These are measured on the cases that taught the weights, so only their difference is carried over.
    reference = before if best == current else losses_with(weights, best)
    candidates = [replace(best, k=k) for k in job.k_candidates]
    candidates += [replace(best, shrinkage=shrinkage) for shrinkage in _SHRINKAGES]
    tried = [(tuned, losses_with(weights, tuned)) for tuned in candidates if tuned != best]
    winner, losses = min(tried, key=lambda pair: float(pair[1].mean()))
    if _clearly_lower(losses, reference):
        best, after = winner, after + losses - reference
    return best, float(before.mean()), float(after.mean())


def _clearly_lower(losses: Array, reference: Array) -> bool:
    """A paired test: by more than chance would explain, and by enough to matter."""
    gains = reference - losses
    standard_error = gains.std() / len(gains) ** 0.5
    return bool(gains.mean() > max(_MIN_STANDARD_ERRORS * standard_error, _MIN_RELATIVE_GAIN * reference.mean(), 1e-12))


def _nca(
    tables: _SimilarityTables, start: Array, neighbour_losses: Callable[[LeaveOneOut], Array], held_out: Array
) -> Array:
    """The parts' weights, with a mean of 1, that minimise the loss of a neighbour drawn by softmax of similarity.

    The `held_out` probes are used neither as queries nor as neighbours.
    """
    training, excluded = (~held_out).nonzero()[0], tables.probes[held_out]
    k = min(_NCA_NEIGHBOURS, len(tables.pool) - len(excluded) - 1)
    log_start = np.log(_NCA_SHARPNESS * np.maximum(start / start.sum(), _NCA_MIN_SHARE / len(start)))
    log_weights, mean_square = log_start.copy(), np.zeros(len(start))
    for _ in range(_NCA_ROUNDS):
        sample = tables.nearest(np.exp(log_weights), k, excluded)
        losses = neighbour_losses(sample)[training].astype(np.float32)
        losses /= losses.mean() + 1e-30
        by_part = tables.similarities[:, training[:, None], sample.neighbours[training]].reshape(len(start), -1)
        for _ in range(_NCA_STEPS):
            weights = np.exp(log_weights)
            logits = (weights.astype(np.float32) @ by_part).reshape(losses.shape)
            chances = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), MIN_LOG_WEIGHT))
            chances /= chances.sum(axis=1, keepdims=True)
            logit_gradient = chances * (losses - (chances * losses).sum(axis=1, keepdims=True))
            penalty = _NCA_PENALTY * (log_weights - log_start)
            gradient = (weights * (by_part @ logit_gradient.ravel()) + penalty) / len(training)
            mean_square = _DECAY * mean_square + (1 - _DECAY) * gradient**2
            log_weights -= _LEARNING_RATE * gradient / np.sqrt(mean_square + _DAMPING * mean_square.mean() + 1e-20)
    return np.asarray(np.exp(log_weights) / np.exp(log_weights).mean())


def _rounded_by_name(parts: Sequence[str], weights: Array) -> Mapping[str, float]:
    return {name: float(f"{weight:.3g}") for name, weight in zip(parts, weights, strict=True)}
