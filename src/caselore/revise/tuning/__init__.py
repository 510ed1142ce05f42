"""Learning a job's settings from the casebook's own history."""

from caselore.revise.tuning.search import Tuning, store, tune

__all__ = ["Tuning", "store", "tune"]
