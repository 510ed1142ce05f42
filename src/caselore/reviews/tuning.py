"""Learning a measure from the history's own reviews."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from caselore import Casebook
from caselore.cases.frozen import Value
from caselore.reviews import replay
from caselore.reviews.measures import PARTS, Measure
from caselore.reviews.replay import Array, Question

_MOST, _FEWEST, _HELD_OUT = 200, 40, 0.4
_WEIGHTS = (0.0, 0.3, 1.0, 2.5, 6.0)
_VOTING = {
    "power": (1.0, 2.0, 3.0, 5.0),
    "days": (2.0, 7.0, 30.0),
    "decay": (0.0, 0.5, 1.0, 2.0),
    "authorship": (0.0, 1.0),
}
_STEPS, _LEAST_GAIN = 5, 0.005
# How many standard errors the gain must reach, which chance alone does one time in twenty.
_SURE = 1.645


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuning(Value):
    """`before` and `after` are mean reciprocal ranks on `changes` held out. `settings` are those now in force."""

    kept: bool
    before: float | None = None
    after: float | None = None
    changes: int = 0
    settings: Mapping[str, Any]
    note: str


def tune(book: Casebook, current: Measure) -> tuple[Tuning, Measure]:
    asked = replay.questions(book, current, _MOST)
    if len(asked) < _FEWEST:
        note = f"Tuning needs {_FEWEST} changes with reviewers and with earlier changes; there are {len(asked)}."
        return Tuning(kept=False, settings=asdict(current), note=note), current
    cut = round(len(asked) * (1 - _HELD_OUT))
    learned = _climbed(current, asked[:cut])
    before, after = _ranks(current, asked[cut:]), _ranks(learned, asked[cut:])
    gains = after - before
    kept = bool(gains.mean() > _SURE * gains.std(ddof=1) / np.sqrt(len(gains)))
    best = learned if kept else current
    return Tuning(
        kept=kept,
        before=float(before.mean()),
        after=float(after.mean()),
        changes=len(gains),
        settings=asdict(best),
        note="The new settings did better on later changes." if kept else "No settings did clearly better.",
    ), best


def _ranks(measure: Measure, asked: Sequence[Question]) -> Array:
    return np.array([question.reciprocal_rank(measure) for question in asked])


def _climbed(measure: Measure, asked: Sequence[Question]) -> Measure:
    """Change the one setting that helps most, a few times over. More steps would fit the noise."""
    best = _ranks(measure, asked).mean()
    for _ in range(_STEPS):
        tried = [(_ranks(each, asked).mean(), each) for each in _one_step_from(measure)]
        score, leader = max(tried, key=lambda pair: pair[0])
        if score < best + _LEAST_GAIN:
            break
        best, measure = score, leader
    return measure


def _one_step_from(measure: Measure) -> Iterator[Measure]:
    for name, options in _VOTING.items():
        yield from (replace(measure, **{name: option}) for option in options)
    for name in PARTS:
        for option in _WEIGHTS:
            if weights := {part: weight for part, weight in (measure.weights | {name: option}).items() if weight}:
                yield replace(measure, weights=weights)
