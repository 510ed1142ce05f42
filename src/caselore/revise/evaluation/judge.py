"""What an evaluation needs to know about each job."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from caselore.revise.evaluation.books import Casebook
from caselore.revise.evaluation.history import Past
from caselore.revise.evaluation.splits import Split


class Mark(NamedTuple):
    """Both scores on one held-out case. `doubt` is how far their difference could be off for want of evidence."""

    ours: float
    theirs: float
    covered: bool | None = None
    estimated: bool = False
    doubt: float = 0.0


class Judge(Protocol):
    """`needs` completes "cases with …"."""

    needs: str
    metric: str
    baseline: str
    higher_is_better: bool

    def usable(self, past: Past) -> bool:
        """Whether the case has something to teach this job."""

    def prepare(self, history: Sequence[Past]) -> None:
        """Settle how answers are scored, or raise if they cannot be."""

    def marks(self, trained: Casebook, split: Split) -> Iterable[Mark]: ...
