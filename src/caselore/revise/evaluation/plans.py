"""Scoring `adapt` against the most common plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from caselore.cases.errors import InputError
from caselore.cases.records import Step
from caselore.revise.evaluation.books import Casebook
from caselore.revise.evaluation.history import Past
from caselore.revise.evaluation.judge import Mark
from caselore.revise.evaluation.splits import Split


class Plans:
    needs, metric, baseline, higher_is_better = "a plan", "plan likeness", "the most common plan", True

    def usable(self, past: Past) -> bool:
        return bool(past.case.plan)

    def prepare(self, history: Sequence[Past]) -> None:
        if all(map(_failed, history)):
            raise InputError("Every plan failed, so there is none to compare with. Record some that worked.")

    def marks(self, trained: Casebook, split: Split) -> Iterator[Mark]:
        from rapidfuzz.distance.OSA import normalized_similarity as likeness

        sound = [past for past in split.train if not _failed(past)] or split.train
        [(usual, _)] = Counter(_actions(past.case.plan) for past in sound).most_common(1)
        for past in split.test:
            # Proposing a plan that failed is no merit.
            if not _failed(past):
                proposed = trained.adapt(past.case.problem, past.asked, track=False).steps
                real = _actions(past.case.plan)
                yield Mark(likeness(_actions(proposed), real), likeness(usual, real))


def _actions(steps: Iterable[Step]) -> tuple[str, ...]:
    return tuple(step.action for step in steps)


def _failed(past: Past) -> bool:
    verdicts = [each.success for each in past.outcomes if each.success is not None]
    return bool(verdicts) and fmean(verdicts) < 0.5
