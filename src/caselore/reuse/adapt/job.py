"""How `adapt` is tuned, and how it is evaluated against the most common plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from caselore.cases.errors import InputError
from caselore.cases.records import Step
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse.adapt.consensus import LandmarkEmbedding
from caselore.reuse.adapt.library import PlanLibrary
from caselore.reuse.adapt.plan import DEFAULTS, TUNING_KEY
from caselore.reuse.holdout import NewBook, PastCase, Score, Split
from caselore.reuse.neighbours import Tuned


class AdaptJob:
    """`jobs.Job` explains each member."""

    name: ClassVar[str] = "adapt"
    options: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[Tuned] = DEFAULTS
    k_candidates: ClassVar[tuple[int, ...]] = (20, 60, 200)
    baseline: ClassVar[str] = "the most common plan"
    higher_is_better: ClassVar[bool] = True

    def __init__(self, settings: Settings, result: str | None, costs: Mapping[str, float] | None) -> None:
        self.result = result
        self.tuning_key = TUNING_KEY
        self.metric = "plan likeness"
        self.requirement = "a plan"

    def eligible_rows(self, view: View) -> Array:
        return PlanLibrary.for_view(view).voting_rows(view)

    def loss_name(self, view: View) -> str:
        return "mean normalised edit distance"

    def losses(self, view: View, sample: LeaveOneOut, tuned: Tuned) -> Array:
        embedding = LandmarkEmbedding(PlanLibrary.for_view(view), sample)
        return embedding.losses(embedding.fit_kernel(tuned.shrinkage))

    def neighbour_losses(self, view: View, sample: LeaveOneOut) -> Array:
        embedding = LandmarkEmbedding(PlanLibrary.for_view(view), sample)
        return embedding.error_variance(embedding.neighbours - embedding.probes[:, None])

    def is_usable(self, past: PastCase) -> bool:
        return bool(past.case.plan)

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        actions = _actions(past.case.plan)
        return {"the number of steps": len(actions), "the last step": actions[-1], "the plan": "\n".join(actions)}

    def prepare(self, history: Sequence[PastCase]) -> list[str]:
        if all(past.has_failed for past in history):
            raise InputError("Every plan failed, so there is none to compare with. Record some that worked.")
        return []

    def score(self, trained: Any, split: Split, new_book: NewBook) -> Iterator[Score]:
        from rapidfuzz.distance.OSA import normalized_similarity

        voters = [past for past in split.train if not past.has_failed] or split.train
        [(most_common, _)] = Counter(_actions(past.case.plan) for past in voters).most_common(1)
        for past in split.test:
            # Proposing a plan that failed is no merit.
            if not past.has_failed:
                proposed = _actions(trained.adapt(past.case.problem, past.query_features, track=False).steps)
                actual = _actions(past.case.plan)
                plans = {"actual": list(actual), "predicted": list(proposed), "baseline": list(most_common)}
                scores = normalized_similarity(proposed, actual), normalized_similarity(most_common, actual)
                yield Score(*scores, prediction={"id": past.case.id, **plans})

    def score_notes(self, scores: Sequence[Score]) -> list[str]:
        return []


def _actions(steps: Iterable[Step]) -> tuple[str, ...]:
    return tuple(step.action for step in steps)
