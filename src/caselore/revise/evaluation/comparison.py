"""From the marks to an interval and a verdict."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from caselore.revise.evaluation.judge import Judge, Mark
from caselore.revise.evaluation.report import Evaluation

_Z_95 = 1.96


def compared(
    job: str, result: str | None, method: str, judge: Judge, blocks: Sequence[Sequence[Mark]], notes: list[str]
) -> Evaluation:
    marks, sign = [mark for block in blocks for mark in block], 1 if judge.higher_is_better else -1
    gains = [[sign * (mark.ours - mark.theirs) for mark in block] for block in blocks if block]
    score, baseline_score = fmean(mark.ours for mark in marks), fmean(mark.theirs for mark in marks)
    gain = sign * (score - baseline_score) + 0.0
    margin = _margin(gains) + fmean(mark.doubt for mark in marks)
    covered = [mark.covered for mark in marks if mark.covered is not None]
    estimated = any(mark.estimated for mark in marks)
    return Evaluation(
        job=job,
        result=result,
        method=method,
        metric=judge.metric,
        cases=len(marks),
        score=score,
        baseline=judge.baseline,
        baseline_score=baseline_score,
        gain=gain,
        low=gain - margin,
        high=gain + margin,
        verdict=_verdict(gain, margin, judge.baseline, estimated),
        estimated=estimated,
        coverage=fmean(covered) if covered else None,
        notes=(*notes, *(_caveats(marks) if estimated else ())),
    )


def _margin(blocks: Sequence[Sequence[float]]) -> float:
    """Half of the paired 95% interval."""
    gains = np.concatenate(blocks)
    error = gains.std(ddof=1) / len(gains) ** 0.5
    if len(blocks) > 1:
        # The cases of a block share the luck of one training set, which only the blocks' own scatter shows.
        totals = np.array([sum(block) - len(block) * gains.mean() for block in blocks])
        error = max(error, totals.std(ddof=1) * len(blocks) ** 0.5 / len(gains))
    # Student's t, by the first term of its expansion about the normal.
    return float((_Z_95 + (_Z_95**3 + _Z_95) / (4 * (len(gains) - 1))) * error)


def _verdict(gain: float, margin: float, baseline: str, estimated: bool) -> str:
    if abs(gain) <= margin + 1e-9:
        return f"This history shows no clear difference between caselore and {baseline}."
    does = "is estimated to do" if estimated else "does"
    return f"On this history caselore {does} {'better' if gain > 0 else 'worse'} than {baseline}."


def _caveats(marks: Sequence[Mark]) -> list[str]:
    said = [
        "Not every agent tried every case, so both scores are estimates. "
        "They assume that who got a case depended only on what the case records."
    ]
    if untried := sum(mark.doubt > 0 for mark in marks):
        said.append(
            f"On {untried:,} of the cases, an agent being compared had tried nothing similar, which widens the "
            "interval. Routing with explore=True fills such gaps."
        )
    return said
