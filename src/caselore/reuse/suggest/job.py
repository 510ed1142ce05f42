"""How `suggest` is tuned, and how it is evaluated against the most common answer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.records import PASS_MARK, REUSED_FROM, mean_verdict
from caselore.cases.validation import token
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.solutions import NO_SOLUTION, solution_digest
from caselore.retrieve.view import View
from caselore.reuse.holdout import NewBook, PastCase, Score, Split
from caselore.reuse.kernel import ensemble_weights, kernel_weights
from caselore.reuse.neighbours import Tuned
from caselore.reuse.suggest.evidence import DEFAULTS, Target, check_category, tuning_key

# The kernels whose votes tuning averages.
_POWERS = (4, 16, 64)


class SuggestJob:
    """`jobs.Job` explains each member. Its `result` is the category to suggest, or None for the solution.

    Tuning learns which parts find the right neighbours, so it scores their vote and not the regression that follows.
    """

    name: ClassVar[str] = "suggest"
    options: ClassVar[tuple[str, ...]] = ("result",)
    defaults: ClassVar[Tuned] = DEFAULTS
    k_candidates: ClassVar[tuple[int, ...]] = (DEFAULTS.k,)
    baseline: ClassVar[str] = "the most common answer"
    higher_is_better: ClassVar[bool] = True

    def __init__(self, settings: Settings, result: str | None, costs: Mapping[str, float] | None) -> None:
        if result is not None:
            check_category(settings.schema, result)
        self.result = result
        self.tuning_key = tuning_key(result)
        self.metric = "accuracy"
        self.requirement = "a solution" if result is None else f"a value for {quote(result)}"

    def eligible_rows(self, view: View) -> Array:
        eligible = Target.of(view, self.result).eligible
        return eligible if self.result else np.asarray(eligible & ~(view.solution_success() < PASS_MARK))

    def loss_name(self, view: View) -> str:
        return "squared error of the neighbours' vote"

    def losses(self, view: View, sample: LeaveOneOut, tuned: Tuned) -> Array:
        weights = kernel_weights(sample.similarities, _POWERS)
        missed = (weights * self.neighbour_losses(view, sample)).sum(axis=-1) / np.maximum(weights.sum(axis=-1), 1e-30)
        errors = np.square(np.where(weights.any(axis=-1), missed, 1))
        return np.asarray(ensemble_weights(errors.sum(axis=1), len(sample.probes), temperature=1) @ errors)

    def neighbour_losses(self, view: View, sample: LeaveOneOut) -> Array:
        labels = Target.of(view, self.result).labels[sample.pool]
        return np.asarray(labels[sample.neighbours] != labels[sample.probes, None], np.float64)

    def is_usable(self, past: PastCase) -> bool:
        is_copy = self.result is None and REUSED_FROM in past.case.meta
        is_unchecked_copy = is_copy and mean_verdict(past.outcomes) is None
        return self._label(past) != NO_SOLUTION and not is_unchecked_copy

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        if self.result is None:
            return {"the solution": token(past.case.solution)}
        return {quote(self.result): token(past.case.features.get(self.result))}

    def prepare(self, history: Sequence[PastCase]) -> list[str]:
        n_failed = sum(map(self._has_failed, history))
        return [f"Cases whose solution failed have no right answer, so {n_failed:,} were not scored."] * bool(n_failed)

    def score(self, trained: Any, split: Split, new_book: NewBook) -> Iterator[Score]:
        counts = Counter(self._label(past) for past in split.train if not self._has_failed(past))
        most_common = max(counts, key=counts.__getitem__, default=NO_SOLUTION)
        for past in split.test:
            if not self._has_failed(past):
                suggestion = trained.suggest(past.case.problem, past.query_features, feature=self.result, track=False)
                actual = self._label(past)
                answer = past.case.solution if self.result is None else past.case.features.get(self.result)
                prediction = {"id": past.case.id, "actual": answer, "predicted": suggestion.value}
                is_right = solution_digest(suggestion.value) == actual
                yield Score(float(is_right), float(most_common == actual), prediction=prediction)

    def score_notes(self, scores: Sequence[Score]) -> list[str]:
        return []

    def _label(self, past: PastCase) -> int:
        return solution_digest(past.case.solution if self.result is None else past.case.features.get(self.result))

    def _has_failed(self, past: PastCase) -> bool:
        return self.result is None and past.has_failed
