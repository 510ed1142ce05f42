"""What tuning needs to know about each job."""

from typing import Protocol

from caselore.retrieve.arrays import Array
from caselore.reuse.kernel import Trial, Tuned


class Job(Protocol):
    key: str
    metric: str
    defaults: Tuned
    sizes: tuple[int, ...]
    eligible: Array

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        """The error on each probe, predicted from the other cases."""

    def disagreement(self, trial: Trial) -> Array:
        """For each probe and each of its neighbours, how misleading a precedent that neighbour would be."""
