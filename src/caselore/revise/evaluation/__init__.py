"""Whether caselore helps on a casebook's own history."""

from caselore.revise.evaluation.report import Evaluation
from caselore.revise.evaluation.run import evaluate

__all__ = ["Evaluation", "evaluate"]
