"""What tuning needs to know about `adapt`."""

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.adapt import voting
from caselore.reuse.adapt.library import Library
from caselore.reuse.kernel import Trial, Tuned


class Plans:
    key, defaults = voting.TUNING_KEY, voting.DEFAULTS
    metric = "mean normalised edit distance"
    sizes: tuple[int, ...] = (20, 60, 200)

    def __init__(self, view: View) -> None:
        self._library = Library.of(view)
        self.eligible = self._library.sound(view)

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        rehearsal = voting.Rehearsal(self._library, trial)
        return rehearsal.losses(rehearsal.voting(tuned.shrinkage))

    def disagreement(self, trial: Trial) -> Array:
        rehearsal = voting.Rehearsal(self._library, trial)
        return rehearsal.spread(rehearsal.theirs - rehearsal.truth[:, None])
