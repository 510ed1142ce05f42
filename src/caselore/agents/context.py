"""An attempt's advice as JSON, under the names that CaseHub's workers read."""

from collections.abc import Mapping
from typing import Any

from caselore import Calibration, InputError
from caselore.attempts import Attempt

_KEYS = ("_cbrContext", "cbrCalibration", "cbrDegraded")


def with_context(payload: Mapping[str, Any], attempt: Attempt) -> dict[str, Any]:
    """A copy of `payload` with `_cbrContext` and `cbrCalibration`, or `cbrDegraded` if something is missing."""
    if not isinstance(payload, Mapping):
        raise InputError(f"The payload must be a mapping, not {type(payload).__name__}.")
    brief, found = attempt.brief if attempt.precedents else "", attempt.calibration
    added = (brief, found and _calibration(found), attempt.degraded or found is None)
    # A sender's own values under these names must not pass for the casebook's.
    kept = {key: value for key, value in payload.items() if key not in _KEYS}
    return kept | {key: value for key, value in zip(_KEYS, added, strict=True) if value}


def _calibration(found: Calibration) -> dict[str, Any]:
    return {
        "featureStats": {
            name: {"min": stat.min, "max": stat.max, "median": stat.median, "p75": stat.p75, "sampleCount": stat.count}
            for name, stat in found.stats.items()
        },
        "historicalSuccessRate": found.success_rate,
        "experienceCount": found.count,
        "averageSimilarity": found.mean_similarity,
    }
