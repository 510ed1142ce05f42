"""Whether a job beats its naive baseline on a casebook's own history.

The history is split by k-fold cross-validation ("folds") or by rolling origin ("replay"). Each training part goes
into a temporary casebook, so that the job cannot see the cases that it is scored on.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from random import Random
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.format import pluralize
from caselore.cases.interchange import ACTIVE
from caselore.cases.records import Value
from caselore.cases.results import Entry
from caselore.cases.schema import Schema
from caselore.reuse.holdout import PastCase, Score, ScratchBook, Split
from caselore.reuse.jobs import Job
from caselore.reuse.notes import list_names
from caselore.revise.leaks import leak_notes
from caselore.revise.repeats import group_repeats
from caselore.revise.rules import RuleChange

# These bound the time that an evaluation takes: the cases sampled, and those of them that are scored.
MAX_CASES, MAX_SCORED = 10_000, 2_000
# With fewer, an interval would say nothing.
_MIN_CASES, _MIN_SCORED, _MIN_TRAINING = 20, 10, 5
_FOLDS = 5
# Repeats of a task get a note when they are this share of the cases.
_NOTABLE_REPEATS = 0.1
# A replay only learns from the first fifth of the history, and scores the rest in this many blocks.
_WARM_UP, _BLOCKS = 0.2, 8
# Enough cases around a test block to show how work was handed out at the time.
_MIN_CONTEXT = 600
# The normal quantile for a two-sided 95% interval.
_Z_95 = 1.96


@dataclass(frozen=True, kw_only=True, slots=True)
class Evaluation(Value):
    """How a job did on held-out cases, beside its baseline.

    Attributes:
        job: The job that was evaluated.
        result: The result that it estimated, if the job is "calibrate".
        method: How the history was split: "replay" or "folds".
        metric: What the scores measure.
        cases: How many held-out cases were scored.
        score: The job's mean score.
        baseline: The naive method that it is compared with, in words.
        baseline_score: The baseline's mean score.
        gain: The difference between the scores, positive when the job is better.
        low: The lower end of the gain's 95% interval.
        high: The upper end of that interval.
        verdict: The conclusion, as a sentence.
        estimated: Whether the scores are estimates, because not every agent tried every case.
        coverage: The share of the 80% intervals of `calibrate` that held the truth, or None for other jobs.
        notes: What limits the conclusion.
        predictions: For each held-out case: its `id`, what was `predicted`, the `baseline`'s prediction, the `actual`
            answer if there is one, both scores, and any interval. `to_dict` leaves them out.
    """

    job: str
    result: str | None
    method: str
    metric: str
    cases: int
    score: float
    baseline: str
    baseline_score: float
    gain: float
    low: float
    high: float
    verdict: str
    estimated: bool = False
    coverage: float | None = None
    notes: tuple[str, ...] = ()
    predictions: tuple[Mapping[str, Any], ...] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON types, without the predictions."""
        return {name: value for name, value in Value.to_dict(self).items() if name != "predictions"}

    def __str__(self) -> str:
        lines = [
            self.verdict,
            f"{self.metric.capitalize()} on {self.cases:,} held-out cases, by {self.method}: "
            f"{self.score:.4g} against {self.baseline_score:.4g}.",
            f"Gain {self.gain:+.3g}, with a 95% interval of {self.low:+.3g} to {self.high:+.3g}.",
        ]
        if self.coverage is not None:
            lines.append(f"The 80% intervals held the truth {self.coverage:.0%} of the time.")
        return "\n".join([*lines, *self.notes])


class EvaluatedBook(Protocol):
    """What is read from the casebook, whose class sits above this package and cannot be imported here."""

    @property
    def schema(self) -> Schema: ...

    def scan(self) -> Iterator[Entry]: ...

    def changes(self) -> list[RuleChange]: ...


def evaluate(
    book: EvaluatedBook,
    scratch: Callable[[Schema], AbstractContextManager[ScratchBook]],
    job: Job,
    costs: Mapping[str, float] | None,
    method: str | None,
    is_tuned: bool,
) -> Evaluation:
    """Score `job` and its baseline on the history of `book`.

    Args:
        book: The casebook. It is only read.
        scratch: Makes an empty, temporary casebook.
        job: The job, with its options.
        costs: The costs that the job was given, to tune with.
        method: "replay" or "folds", or None for a replay if the cases have distinct times.
        is_tuned: Whether the job is tuned. If so, it is tuned afresh on each training part.

    Raises:
        InputError: If there is no such method, or too little history.
    """
    if method is not None and validation.text(method, "method") not in _METHODS:
        raise InputError(f"There is no method {quote(method)}. {did_you_mean(method, _METHODS)}")
    history, n_active, n_hidden = _sample_history(book, job)
    if n_active < _MIN_CASES:
        raise InputError(
            f"Evaluating {quote(job.name)} needs {_MIN_CASES} active cases with {job.requirement}, "
            f"and this casebook has {n_active}. Record more first."
        )
    notes = [*leak_notes(history, book.schema, job), *job.prepare(history)]
    if n_hidden:
        notes.append(
            f"Retired and superseded cases were left out: {n_hidden:,} of {n_hidden + n_active:,}. "
            "If they were hidden for how they went, both scores are too good."
        )
    if set_by_rules := sorted({name for past in history for name in past.before_rules}):
        notes.append(
            f"Rules have set {list_names(set_by_rules)} from outcomes, "
            "so held-out cases were asked as they were before."
        )
    method, splits, method_notes = _split_history(history, job, method)
    notes += method_notes + _repeat_notes(history, method)

    new_book, blocks = partial(scratch, book.schema), []
    for split in splits:
        with new_book() as trained:
            trained.retain_many(past.to_record() for past in split.train)
            if is_tuned:
                known_costs = {name: cost for name, cost in (costs or {}).items() if name in trained.results}
                trained.tune(job.name, job.result, known_costs)
            blocks.append(list(job.score(trained, split, new_book)))
    if (n_scored := sum(map(len, blocks))) < _MIN_SCORED:
        raise InputError(
            f"Only {n_scored} held-out cases could be scored, and {_MIN_SCORED} are needed. Record more first."
        )
    if is_tuned:
        notes.append("The job is tuned, so it was tuned afresh on each training part.")
    if n_active > len(history):
        notes.append(
            f"A sample of {len(history):,} of the {n_active:,} cases was used; with them all it may do better."
        )
    return _compare(job, method, blocks, notes)


# Sampling the history.


class _Sample(NamedTuple):
    """A uniform sample of the active usable cases in stored order, and how many usable ones are active and hidden."""

    history: list[PastCase]
    n_active: int
    n_hidden: int


def _sample_history(book: EvaluatedBook, job: Job) -> _Sample:
    """Reservoir sampling, so that memory stays flat however large the casebook."""
    before_rules = _values_before_rules(book.changes())
    reservoir: list[PastCase] = []
    rng, n_active, n_hidden = Random(0), 0, 0
    for position, entry in enumerate(book.scan()):
        past = PastCase(position, entry.case, entry.outcomes, before_rules.get(str(entry.case.id), {}))
        if not job.is_usable(past):
            continue
        if entry.status != ACTIVE:
            n_hidden += 1
            continue
        n_active += 1
        if len(reservoir) < MAX_CASES:
            reservoir.append(past)
        elif (replaced := rng.randrange(n_active)) < MAX_CASES:
            reservoir[replaced] = past
    return _Sample(sorted(reservoir, key=lambda past: past.position), n_active, n_hidden)


def _values_before_rules(changes: Iterable[RuleChange]) -> dict[str, dict[str, Any]]:
    """By case id, each feature's value before the first change to it that still stands."""
    earlier: dict[str, dict[str, Any]] = {}
    for change in changes:
        if change.action == "set" and not change.undone:
            earlier[change.case_id] = {**change.before, **earlier.get(change.case_id, {})}
    return earlier


# Splitting it.


def _split_history(history: Sequence[PastCase], job: Job, method: str | None) -> tuple[str, list[Split], list[str]]:
    """The method used, those of its splits that have enough to learn from, and any note on the choice."""
    chosen = method or ("replay" if _has_distinct_times(history) else "folds")
    splits = [split._replace(train=list(filter(job.is_usable, split.train))) for split in _METHODS[chosen](history)]
    splits = [split for split in splits if len(split.train) >= _MIN_TRAINING]
    if sum(len(split.test) for split in splits) >= _MIN_SCORED:
        return chosen, splits, []
    cause = "Too few outcomes were known before later cases arrived for a replay"
    if method:
        raise InputError(f'{cause}. Give cases and outcomes their real times, or use the method "folds".')
    return "folds", _folds(history), [f"{cause}, so folds were used."]


def _has_distinct_times(history: Sequence[PastCase]) -> bool:
    """False after an import without dates, which gives its cases one time."""
    return max(Counter(past.created_at for past in history).values()) <= _WARM_UP * len(history)


def _tasks(history: Sequence[PastCase]) -> list[list[PastCase]]:
    """The repeats of each task together, or each case alone if there are too few tasks to hold any out."""
    groups = group_repeats(history)
    can_be_split = len(groups) >= _MIN_SCORED and max(map(len, groups)) <= len(history) / 2
    return groups if can_be_split else [[past] for past in history]


def _repeat_notes(history: Sequence[PastCase], method: str) -> list[str]:
    if (n_tasks := len(group_repeats(history))) > (1 - _NOTABLE_REPEATS) * len(history):
        return []
    repeats = f"The {len(history):,} cases are repeats of {pluralize(n_tasks, 'task')}"
    if method == "folds" and len(_tasks(history)) == n_tasks:
        return [f"{repeats}. Each task was kept in one fold, so the score is for new tasks."]
    way_out = ' For new tasks, use the method "folds".' if method == "replay" else ""
    return [f"{repeats}, so the score counts tasks that have been seen before.{way_out}"]


def _folds(history: Sequence[PastCase]) -> list[Split]:
    groups = _tasks(history)
    groups = Random(0).sample(groups, len(groups))
    shuffled, ends = [past for group in groups for past in group], [0, *accumulate(map(len, groups))]
    splits = []
    for first_group, last_group in _even_spans(0, len(groups), _FOLDS):
        start, end = ends[first_group], ends[last_group]
        held_out = {past.position for past in shuffled[start:end]}
        train = [past for past in history if past.position not in held_out]
        splits.append(Split(train, shuffled[start:end][: MAX_SCORED // _FOLDS], _context(shuffled, start, end)))
    return splits


def _replay(history: Sequence[PastCase]) -> list[Split]:
    ordered, rng = sorted(history, key=lambda past: past.created_at), Random(0)
    splits = []
    for start, end in _even_spans(int(_WARM_UP * len(ordered)), len(ordered), _BLOCKS):
        train = [known for past in ordered[:start] if (known := past.known_before(ordered[start].created_at))]
        test = rng.sample(ordered[start:end], min(end - start, MAX_SCORED // _BLOCKS))
        splits.append(Split(train, test, _context(ordered, start, end)))
    return splits


_METHODS = {"replay": _replay, "folds": _folds}


def _even_spans(start: int, end: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(sorted({start + (end - start) * part // count for part in range(count + 1)})))


def _context(cases: Sequence[PastCase], start: int, end: int) -> Sequence[PastCase]:
    size = max(end - start, _MIN_CONTEXT)
    first = max(0, min((start + end - size) // 2, len(cases) - size))
    return cases[first : first + size]


# Comparing the scores.


def _compare(job: Job, method: str, blocks: Sequence[Sequence[Score]], notes: Sequence[str]) -> Evaluation:
    scores, sign = [score for block in blocks for score in block], 1 if job.higher_is_better else -1
    gains = [[sign * (score.job - score.baseline) for score in block] for block in blocks if block]
    job_mean, baseline_mean = fmean(score.job for score in scores), fmean(score.baseline for score in scores)
    # Adding 0 turns -0.0 into 0.0.
    gain = sign * (job_mean - baseline_mean) + 0.0
    margin = _margin_of_error(gains) + fmean(score.uncertainty for score in scores)
    covered = [score.covered for score in scores if score.covered is not None]
    estimated = any(score.estimated for score in scores)
    return Evaluation(
        job=job.name,
        result=job.result,
        method=method,
        metric=job.metric,
        cases=len(scores),
        score=job_mean,
        baseline=job.baseline,
        baseline_score=baseline_mean,
        gain=gain,
        low=gain - margin,
        high=gain + margin,
        verdict=_verdict(gain, margin, job.baseline, estimated),
        estimated=estimated,
        coverage=fmean(covered) if covered else None,
        notes=(*notes, *job.score_notes(scores)),
        predictions=tuple(
            {**(score.prediction or {}), "score": score.job, "baseline_score": score.baseline} for score in scores
        ),
    )


def _margin_of_error(blocks: Sequence[Sequence[float]]) -> float:
    """Half of the paired 95% interval, from the larger of the plain and the cluster-robust standard error."""
    gains = np.concatenate(blocks)
    standard_error = gains.std(ddof=1) / len(gains) ** 0.5
    if len(blocks) > 1:
        # The cases of a block share the luck of one training set, which only the blocks' own scatter shows.
        block_residuals = np.array([sum(block) - len(block) * gains.mean() for block in blocks])
        standard_error = max(standard_error, block_residuals.std(ddof=1) * len(blocks) ** 0.5 / len(gains))
    # Student's t, by the first term of its Cornish-Fisher expansion.
    t_quantile = _Z_95 + (_Z_95**3 + _Z_95) / (4 * (len(gains) - 1))
    return float(t_quantile * standard_error)


def _verdict(gain: float, margin: float, baseline: str, estimated: bool) -> str:
    if abs(gain) <= margin + 1e-9:
        return f"This history shows no clear difference between caselore and {baseline}."
    does = "is estimated to do" if estimated else "does"
    return f"On this history caselore {does} {'better' if gain > 0 else 'worse'} than {baseline}."
