"""Which cases have equal solutions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from caselore.cases.records import REUSED_FROM
from caselore.cases.validation import token
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import GrowableArray, Persistent

NO_SOLUTION = 0


def solution_digest(solution: Any) -> int:
    """A number that equal solutions share. The space around a text and its line endings do not count."""
    if isinstance(solution, str):
        solution = solution.strip().replace("\r\n", "\n") or None
    return NO_SOLUTION if solution is None else digest(token(solution))


class SolutionColumn(Persistent):
    """For each row, its solution's digest, and whether that solution was reused from another case."""

    def __init__(self) -> None:
        self.digests, self.is_reused = GrowableArray(np.int64), GrowableArray(np.bool_)

    def extend(self, cases: Sequence[Mapping[str, Any]]) -> None:
        self.digests.extend([solution_digest(case.get("solution")) for case in cases])
        self.is_reused.extend([REUSED_FROM in case.get("meta", ()) for case in cases])
