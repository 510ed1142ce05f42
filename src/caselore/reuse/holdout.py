"""The terms in which a job is scored on held-out cases. `revise.evaluation` does the splitting and the comparing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from caselore.cases.records import PASS_MARK, Case, Outcome, mean_verdict
from caselore.cases.results import Retrieval


class PastCase(NamedTuple):
    """A stored case with its outcomes.

    Attributes:
        position: Its position in the casebook.
        case: The case as it is now.
        outcomes: Its outcomes.
        before_rules: The earlier values of the features that rules have since set from its outcomes.
    """

    position: int
    case: Case
    outcomes: tuple[Outcome, ...]
    before_rules: Mapping[str, Any]

    @property
    def query_features(self) -> dict[str, Any]:
        """The features as they were before anyone knew how the case would go."""
        features = {**self.case.features, **self.before_rules}
        return {name: value for name, value in features.items() if value is not None}

    @property
    def created_at(self) -> datetime:
        assert self.case.created_at, "a stored case has a time"
        return self.case.created_at

    @property
    def has_failed(self) -> bool:
        """Whether its solution or plan was judged, and mostly failed."""
        return (verdict := mean_verdict(self.outcomes)) is not None and verdict < PASS_MARK

    def known_before(self, moment: datetime) -> "PastCase | None":
        """What was known of this case before `moment`, if anything."""
        if self.created_at >= moment:
            return None
        known = tuple(outcome for outcome in self.outcomes if (outcome.at or self.created_at) < moment)
        # A plan has no time of its own, and work that is still under way has not finished writing it.
        if self.outcomes and not known:
            return None
        return self._replace(outcomes=known)

    def to_question(self) -> dict[str, Any]:
        """As a record to retain, with nothing of how it went."""
        return {"id": self.case.id, "problem": self.case.problem, "features": self.query_features}

    def to_record(self) -> dict[str, Any]:
        """As a record to retain, with all that a job can learn from."""
        return self.to_question() | {
            "features": self.case.features,
            "created_at": self.created_at,
            "solution": self.case.solution,
            "plan": self.case.plan,
            "outcomes": self.outcomes,
        }


class Split(NamedTuple):
    """One division of a history.

    Attributes:
        train: The cases that may be learned from.
        test: The cases that are scored.
        context: The test cases and those around them, which show how work was handed out at the time.
    """

    train: Sequence[PastCase]
    test: Sequence[PastCase]
    context: Sequence[PastCase]


class Score(NamedTuple):
    """How a job and its baseline did on one held-out case.

    Attributes:
        job: The job's score.
        baseline: The baseline's score.
        covered: Whether the job's interval held the truth, if it gave one.
        estimated: Whether the scores are estimates, because the truth was not observed.
        uncertainty: How far their difference could be off for lack of evidence.
        prediction: The case's `id`, what was `predicted`, the `baseline`'s prediction and, if known, the `actual`.
    """

    job: float
    baseline: float
    covered: bool | None = None
    estimated: bool = False
    uncertainty: float = 0.0
    prediction: Mapping[str, Any] | None = None


class ScratchBook(Protocol):
    """A temporary casebook. The real class sits above this package, and cannot be imported here."""

    @property
    def results(self) -> tuple[str, ...]: ...

    def retain_many(self, records: Iterable[Case | Mapping[str, Any]]) -> int: ...

    def retrieve(self, problem: str | None, features: Mapping[str, Any], *, track: bool, k: int) -> Retrieval: ...

    def tune(self, job: str, result: str | None, costs: Mapping[str, float] | None) -> object: ...


# Makes an empty casebook with the schema of the one being evaluated.
NewBook = Callable[[], AbstractContextManager[ScratchBook]]
