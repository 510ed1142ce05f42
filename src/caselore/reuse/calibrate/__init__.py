"""The job `calibrate`: what a new problem will cost, from what its precedents cost.

`calibration` describes the nearest cases, and gives an estimate for each result and numeric feature. `estimator` is
the model behind that estimate. `prediction` applies it, and widens or withholds its interval where the errors made on
past cases are no guide.
"""

from caselore.reuse.calibrate.calibration import DEFAULT_COVERAGE, Calibration, Calibrator, Stat, calibration_need
from caselore.reuse.calibrate.prediction import target_amounts

__all__ = ["DEFAULT_COVERAGE", "Calibration", "Calibrator", "Stat", "calibration_need", "target_amounts"]
