"""Estimates, plans and lessons with the evidence that templates/answers.html shows beside them."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from caselore import Calibration, Casebook, Entry, Lesson, Match, Plan, Stat, Step
from caselore.cases.failures import has_failed
from caselore.cases.format import estimates_to_show
from caselore.cases.records import PASS_MARK, mean_verdict
from caselore.http.console.case_list import ErrorKind
from caselore.reuse.calibrate import DEFAULT_COVERAGE

# An example comes from a failed case only if no other is at least this share as similar as the nearest.
_MIN_RELATIVE_SIMILARITY = 0.5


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
    """How a precedent took one of a plan's steps, and whether that case failed in the end."""

    case_id: str
    step: Step
    has_failed: bool


class PlanWithExamples(NamedTuple):
    """A plan, and by position an example for each step whose arguments differ from case to case."""

    plan: Plan
    examples: dict[int, Example]


def with_examples(plan: Plan, done: Sequence[str]) -> PlanWithExamples:
    """A plan keeps only the arguments on which its precedents agree, which for a shell leaves nothing but "bash".

    All the examples of an action come from one precedent, so that they make sense in their order. It is the nearest
    that used the action as often without failing, or else the one that comes closest to that.
    """
    floor = _MIN_RELATIVE_SIMILARITY * max((match.similarity for match in plan.precedents), default=0)
    precedents = sorted(plan.precedents, key=lambda match: (match.similarity < floor, _is_failure(match)))
    examples = {}
    for action in {step.action for step in plan.steps} if precedents else ():
        positions = [position for position, step in enumerate(plan.steps) if step.action == action]
        good_uses = [_good_uses(match, action)[done.count(action) :][: len(positions)] for match in precedents]
        source, uses = max(zip(precedents, good_uses, strict=True), key=lambda pair: len(pair[1]))
        for position, use in zip(positions, uses, strict=False):
            if use.params.keys() - plan.steps[position].params.keys():
                examples[position] = Example(str(source.case.id), use, _is_failure(source))
    return PlanWithExamples(plan, examples)


def _good_uses(match: Match, action: str) -> list[Step]:
    return [step for step in match.case.plan if step.action == action and not has_failed(step.to_dict())]


def _is_failure(match: Match) -> bool:
    return (verdict := mean_verdict(match.outcomes)) is not None and verdict < PASS_MARK


class LinkedLesson(NamedTuple):
    """A lesson as a page lists it.

    Attributes:
        lesson: The lesson.
        advice: Its text, less any line that only repeats the error.
        step_number: The number of the step that failed, in its first precedent.
        kind: The kind of its error, by which its runs are listed.
    """

    lesson: Lesson
    advice: str
    step_number: int
    kind: ErrorKind


def with_links(lessons: Sequence[Lesson]) -> list[LinkedLesson]:
    linked = []
    for lesson in lessons:
        first_line, _, rest = lesson.text.partition("\n")
        advice = rest if rest and first_line.startswith(lesson.action) else lesson.text
        step_number = lesson.precedents[0].case.plan.index(lesson.failed) + 1
        linked.append(LinkedLesson(lesson, advice, step_number, ErrorKind.of(lesson)))
    return linked
