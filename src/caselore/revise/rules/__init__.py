"""Rules that change cases from their outcomes and feedback."""

from caselore.revise.rules.changes import RuleChange, history, undo
from caselore.revise.rules.engine import revise

__all__ = ["RuleChange", "history", "revise", "undo"]
