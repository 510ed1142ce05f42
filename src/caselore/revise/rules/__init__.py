"""Rules that change cases from their outcomes and feedback."""

from caselore.revise.rules.applying import revise
from caselore.revise.rules.log import Change, history
from caselore.revise.rules.undoing import undo

__all__ = ["Change", "history", "revise", "undo"]
