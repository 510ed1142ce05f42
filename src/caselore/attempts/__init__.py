"""One piece of work, from its brief to its outcome, failing open."""

from caselore.attempts.answers import Savings
from caselore.attempts.attempt import Attempt
from caselore.attempts.callbacks import Run

__all__ = ["Attempt", "Run", "Savings"]
