"""What tuning needs to know about `calibrate`."""

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse import calibrate
from caselore.reuse.estimator import Estimator
from caselore.reuse.kernel import Trial, Tuned
from caselore.reuse.ridge import Scale


class Estimates:
    defaults = calibrate.DEFAULTS
    sizes: tuple[int, ...] = (10, 40, 100)

    def __init__(self, view: View, result: str) -> None:
        self._view, self._amounts = view, calibrate.amounts_of(view, result)
        self.key, self.eligible = calibrate.tuning_key(result), view.visible & ~np.isnan(self._amounts)
        self.metric = (
            "mean absolute log error" if Scale.suiting(self._amounts[self.eligible]).logged else "mean absolute error"
        )

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        return np.asarray(np.abs(Estimator(self._view, trial, self._amounts, tuned).errors))

    def disagreement(self, trial: Trial) -> Array:
        estimator = Estimator(self._view, trial, self._amounts, self.defaults)
        trend = estimator.adjustment * estimator.trend.at_rows(trial.pool)
        left = estimator.scale.forward(self._amounts[trial.pool]) - trend
        apart = np.abs(left[trial.probes, None] - left[trial.near.places])
        # Saturating, or a few wild amounts would decide the weights.
        return np.asarray(apart / (apart + np.median(apart) + 1e-12))
