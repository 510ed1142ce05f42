"""One piece of work, from its brief to its outcome, failing open."""

from caselore.attempts.attempt import Attempt

__all__ = ["Attempt"]
