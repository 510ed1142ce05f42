"""Running an evaluation."""

from typing import Any

from caselore.revise.evaluation.report import Evaluation


def evaluate(
    book: Any, scratch: Any, job: str, result: Any = None, costs: Any = None, method: Any = None, tuned: bool = False
) -> Evaluation:
    raise NotImplementedError
