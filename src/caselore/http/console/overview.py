"""The overview, which answers "is this helping?": success and cost over time, a verdict, savings and lessons."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from statistics import fmean
from typing import NamedTuple

from starlette.responses import Response

from caselore import Casebook, Evaluation, InputError, Lesson
from caselore.cases import failures
from caselore.cases.interchange import ACTIVE
from caselore.cases.records import solution_outcomes
from caselore.http.console import background, forms
from caselore.http.console.charts import Period
from caselore.http.console.forms import Filter
from caselore.http.console.options import KINDS
from caselore.http.console.pages import Visit

_MAX_LESSONS = 8
# The shortest unit of time is used in which the history has at most this many periods.
_MAX_PERIODS = 30
_JOB_TITLES = {kind.job: kind.title for kind in KINDS.values() if kind.job}


class _Unit(NamedTuple):
    """A unit of time: its name, its length in days at most, and the first day of the period that a day is in."""

    name: str
    days: int
    start_of: Callable[[date], date]


_UNITS = (
    _Unit("day", 1, lambda day: day),
    _Unit("week", 7, lambda day: day - timedelta(day.weekday())),
    _Unit("month", 31, lambda day: day.replace(day=1)),
    _Unit("quarter", 92, lambda day: date(day.year, (day.month - 1) // 3 * 3 + 1, 1)),
    _Unit("year", 366, lambda day: date(day.year, 1, 1)),
)


class _History(NamedTuple):
    """The mean success and the mean of one result in each period, by the date of the case."""

    unit: str
    success: list[Period]
    amounts: list[Period]


def overview_page(visit: Visit) -> Response:
    book, job = visit.book, forms.choice(visit.params, "job", _JOB_TITLES, "job")
    result = forms.choice(visit.params, "result", book.results, "result", next(iter(book.results), ""))
    report = background.compute(visit, ("history", result), lambda: (_history(book, result), book.savings()))
    history, savings = report.value
    try:
        # An evaluation takes seconds even on a small casebook, so the rest of the page does not wait for it.
        key = ("evaluation", job, result)
        verdict = background.compute(visit, key, lambda: _evaluate(book, job, result), slow=True)
    except background.PendingError:
        verdict = None
    response = visit.render(
        "overview",
        report=report,
        history=history,
        savings=savings,
        result=result,
        verdict=verdict,
        jobs=_JOB_TITLES,
        job=job,
        lessons=[(lesson, _search_words(lesson)) for lesson in book.lessons(k=_MAX_LESSONS, track=False)],
    )
    return response if verdict else background.reloading(response)


def _history(book: Casebook, result: str) -> _History:
    successes: list[tuple[date, float]] = []
    amounts: list[tuple[date, float]] = []
    for entry in book.scan({"case.status": ACTIVE}):
        assert entry.case.created_at, "a stored case has a time"
        day = entry.case.created_at.date()
        # A try that was passed on cost something, but does not say how the case ended.
        successes += [
            (day, outcome.success) for outcome in solution_outcomes(entry.outcomes) if outcome.success is not None
        ]
        amounts += [(day, outcome.results[result]) for outcome in entry.outcomes if result in outcome.results]
    days = [day for day, _ in successes + amounts]
    span = (max(days) - min(days)).days if days else 0
    unit = next((unit for unit in _UNITS if span < _MAX_PERIODS * unit.days), _UNITS[-1])
    return _History(unit.name, list(_periods(successes, unit)), list(_periods(amounts, unit)))


def _periods(observations: list[tuple[date, float]], unit: _Unit) -> Iterator[Period]:
    days, values = defaultdict(list), defaultdict(list)
    for day, value in observations:
        days[unit.start_of(day)].append(day)
        values[unit.start_of(day)].append(value)
    for start in sorted(values):
        filters = [Filter("created_at", "gte", str(start)), Filter("created_at", "lte", str(max(days[start])))]
        yield Period(start, fmean(values[start]), len(values[start]), forms.filter_params(filters))


def _evaluate(book: Casebook, job: str, result: str) -> Evaluation | dict[str, str]:
    """The evaluation of `job`, or with none of the first that the history allows. Failing that, why not, by job."""
    reasons = {}
    for name in [job] if job else _JOB_TITLES:
        if name == "calibrate" and not result:
            reasons[name] = "No outcome has a result, such as a cost, to estimate."
            continue
        try:
            return book.evaluate(name, result if name == "calibrate" else None)
        except InputError as error:
            # The page names the job beside its reason, in the console's word for it.
            reasons[name] = forms.explain(error).replace(f'Evaluating "{name}"', "This")
    return reasons


def _search_words(lesson: Lesson) -> str:
    """A search that finds the runs that met this kind of error."""
    return " ".join([lesson.action, *failures.signature(lesson.error).replace("#", " ").split()])
