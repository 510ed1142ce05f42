"""Estimates and plans with the evidence that templates/answers.html shows beside them, for a query or a decision."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from caselore import Calibration, Casebook, Entry, Match, Plan, Stat, Step
from caselore.cases.failures import has_failed
from caselore.cases.format import estimates_to_show
from caselore.cases.records import PASS_MARK, mean_verdict
from caselore.reuse.calibrate import DEFAULT_COVERAGE


class Estimate(NamedTuple):
    """A number's statistics, with its amount in those of its precedents that are at hand, by case id."""

    name: str
    stat: Stat
    amounts: dict[str, float]


def estimates(book: Casebook, calibration: Calibration, query: Mapping[str, Any]) -> list[Estimate]:
    """The results, and then the numeric features: the same ones as on the command line."""
    features, found = book.schema.features, []
    for name in estimates_to_show(calibration.stats, query.get("features", {}), features):
        stat = calibration.stats[name]
        # The precedents are not read afresh, since in the past their outcomes may have been others.
        precedents = (match for match in calibration.precedents if match.case.id in stat.precedents)
        amounts = {str(match.case.id): _amounts(match, name, name not in features) for match in precedents}
        found.append(Estimate(name, stat, {case_id: fmean(values) for case_id, values in amounts.items() if values}))
    return found


def _amounts(entry: Entry, name: str, is_result: bool) -> list[float]:
    if is_result:
        return [outcome.results[name] for outcome in entry.outcomes if name in outcome.results]
    return [value] if isinstance(value := entry.case.features.get(name), int | float) else []


def coverage(options: Mapping[str, Any]) -> float:
    """The coverage of the intervals of an estimate that was asked for with these options."""
    return float(options.get("coverage", DEFAULT_COVERAGE))


class Example(NamedTuple):
    """How a precedent took one of a plan's steps."""

    case_id: str
    step: Step


class PlanWithExamples(NamedTuple):
    """A plan, and by position an example for each step whose arguments differ from case to case."""

    plan: Plan
    examples: dict[int, Example]


def with_examples(plan: Plan, done: Sequence[str]) -> PlanWithExamples:
    """A plan keeps only the arguments on which its precedents agree, which for a shell leaves nothing but "bash".

    An action's nth use is shown as the nth that went well in the nearest precedent that has so many.
    """
    precedents = [match for match in plan.precedents if not _is_failure(match)] or plan.precedents
    uses_so_far, examples = Counter(done), {}
    for position, step in enumerate(plan.steps):
        turn = uses_so_far[step.action]
        uses_so_far[step.action] += 1
        for match in precedents:
            uses = [past for past in match.case.plan if past.action == step.action and not has_failed(past.to_dict())]
            if turn < len(uses):
                if uses[turn].params.keys() - step.params.keys():
                    examples[position] = Example(str(match.case.id), uses[turn])
                break
    return PlanWithExamples(plan, examples)


def _is_failure(match: Match) -> bool:
    return (verdict := mean_verdict(match.outcomes)) is not None and verdict < PASS_MARK
