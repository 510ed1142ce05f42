"""What an evaluation gives back."""

from dataclasses import dataclass

from caselore.cases.records import Value


@dataclass(frozen=True, kw_only=True, slots=True)
class Evaluation(Value):
    """caselore's `score` on `cases` held-out cases, beside that of the `baseline`.

    `gain` is their difference, positive when caselore is better, and lies within `low` to `high` at 95%.
    `estimated` is true when not every agent tried every case. `coverage` is the share of the 80% intervals of
    `calibrate` that held the truth.
    """

    job: str
    result: str | None
    method: str
    metric: str
    cases: int
    score: float
    baseline: str
    baseline_score: float
    gain: float
    low: float
    high: float
    verdict: str
    estimated: bool = False
    coverage: float | None = None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [
            self.verdict,
            f"{self.metric.capitalize()} on {self.cases:,} held-out cases, by {self.method}: "
            f"{self.score:.4g} against {self.baseline_score:.4g}.",
            f"Gain {self.gain:+.3g}, with a 95% interval of {self.low:+.3g} to {self.high:+.3g}.",
        ]
        if self.coverage is not None:
            lines.append(f"The 80% intervals held the truth {self.coverage:.0%} of the time.")
        return "\n".join([*lines, *self.notes])
