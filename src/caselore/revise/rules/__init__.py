"""Rules that change cases from their outcomes and feedback."""

from caselore.revise.rules.applying import revise
from caselore.revise.rules.log import RuleChange, history
from caselore.revise.rules.undoing import undo

__all__ = ["RuleChange", "history", "revise", "undo"]
