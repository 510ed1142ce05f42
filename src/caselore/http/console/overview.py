"""The overview, which answers "is this helping?": success and cost over time, a verdict, savings and lessons."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from statistics import fmean
from typing import NamedTuple

from starlette.responses import Response

from caselore import Casebook, Evaluation, InputError
from caselore.cases.interchange import ACTIVE
from caselore.cases.records import solution_outcomes
from caselore.cases.times import to_iso
from caselore.http.console import answers, background, forms
from caselore.http.console.charts import Period
from caselore.http.console.forms import Filter
from caselore.http.console.options import KINDS
from caselore.http.console.pages import Visit
from caselore.reuse.jobs import JOBS

_MAX_LESSONS = 8
# The shortest unit of time is used in which the history has at most this many periods.
_MAX_PERIODS = 30
_JOB_TITLES = {kind.job: kind.title for kind in KINDS.values() if kind.job}
_DAY = timedelta(days=1)


class _Unit(NamedTuple):
    """A unit of time: its name, its greatest length, and the start of the period that a time is in."""

    name: str
    length: timedelta
    start_of: Callable[[datetime], datetime]


def _midnight(at: datetime) -> datetime:
    return at.replace(hour=0, minute=0, second=0, microsecond=0)


_UNITS = (
    _Unit("minute", timedelta(minutes=1), lambda at: at.replace(second=0, microsecond=0)),
    _Unit("hour", timedelta(hours=1), lambda at: at.replace(minute=0, second=0, microsecond=0)),
    _Unit("day", _DAY, _midnight),
    _Unit("week", 7 * _DAY, lambda at: _midnight(at) - at.weekday() * _DAY),
    _Unit("month", 31 * _DAY, lambda at: _midnight(at).replace(day=1)),
    _Unit("quarter", 92 * _DAY, lambda at: _midnight(at).replace(month=(at.month - 1) // 3 * 3 + 1, day=1)),
    _Unit("year", 366 * _DAY, lambda at: _midnight(at).replace(month=1, day=1)),
)
_Observations = list[tuple[datetime, float]]


class _History(NamedTuple):
    """Means in each period, by the time of the case: of success, of one result, and of the steps in a run."""

    unit: str
    success: list[Period]
    amounts: list[Period]
    steps: list[Period]


def overview_page(visit: Visit) -> Response:
    book, job = visit.book, forms.choice(visit.params, "job", _JOB_TITLES, "job")
    result = forms.choice(visit.params, "result", book.results, "result", next(iter(book.results), ""))
    report = background.compute(visit, ("history", result), lambda: (_history(book, result), book.savings()))
    history, savings = report.value
    verdict = pending = None
    try:
        # An evaluation takes seconds even on a small casebook, so the rest of the page does not wait for it.
        key = ("evaluation", job, result)
        verdict = background.compute(visit, key, lambda: _evaluate(book, job, result), slow=True)
    except background.PendingError as error:
        pending = error
    lessons = sorted(book.lessons(k=_MAX_LESSONS, track=False), key=lambda lesson: -lesson.count)
    page = visit.render(
        "overview",
        report=report,
        history=history,
        savings=savings,
        result=result,
        verdict=verdict,
        jobs=_JOB_TITLES,
        job=job,
        higher_is_better={name: kind.higher_is_better for name, kind in JOBS.items()},
        lessons=answers.with_links(lessons),
    )
    return background.WaitingPage(page, pending) if pending else page


def _history(book: Casebook, result: str) -> _History:
    successes: _Observations = []
    amounts: _Observations = []
    steps: _Observations = []
    for entry in book.scan({"case.status": ACTIVE}):
        at = entry.case.created_at
        assert at, "a stored case has a time"
        # A try that was passed on cost something, but does not say how the case ended.
        verdicts = (outcome.success for outcome in solution_outcomes(entry.outcomes))
        successes += [(at, verdict) for verdict in verdicts if verdict is not None]
        amounts += [(at, outcome.results[result]) for outcome in entry.outcomes if result in outcome.results]
        if entry.case.plan:
            steps.append((at, len(entry.case.plan)))
    unit = _unit_for([at for at, _ in successes + amounts + steps])
    return _History(unit.name, *(list(_periods(values, unit)) for values in (successes, amounts, steps)))


def _unit_for(times: list[datetime]) -> _Unit:
    span = max(times) - min(times) if times else timedelta()
    # Dates with no time of day are not split into hours.
    shortest = _DAY if all(at == _midnight(at) for at in times) else timedelta()
    return next((unit for unit in _UNITS if shortest <= unit.length > span / _MAX_PERIODS), _UNITS[-1])


def _periods(observations: _Observations, unit: _Unit) -> Iterator[Period]:
    by_start: dict[datetime, _Observations] = defaultdict(list)
    for at, value in observations:
        by_start[unit.start_of(at)].append((at, value))
    for start, within in sorted(by_start.items()):
        last = max(at for at, _ in within)
        if unit.length >= _DAY:
            # As a filter, a day stands for the whole of it.
            label, bounds = str(start.date()), (str(start.date()), str(last.date()))
        else:
            label, bounds = f"{start:%Y-%m-%d %H:%M}", (to_iso(start), to_iso(last))
        filters = [Filter("created_at", "gte", bounds[0]), Filter("created_at", "lte", bounds[1])]
        yield Period(start, label, fmean(value for _, value in within), len(within), forms.filter_params(filters))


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
