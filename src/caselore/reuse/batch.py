"""Answering every row of a table with one job, as flat rows that become a frame or a file."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import InputError, Message, did_you_mean, quote
from caselore.cases.schema import Schema
from caselore.retrieve.index import Need
from caselore.retrieve.view import View
from caselore.reuse.calibrate import DEFAULT_COVERAGE, CalibrateJob, Calibrator, calibration_need
from caselore.reuse.route.decision import Request, route
from caselore.reuse.suggest.evidence import suggestion_need
from caselore.reuse.suggest.suggestion import suggest

Row = dict[str, Any]
# What a job reads from the index, and how it answers one query.
Answerer = tuple[Need, Callable[[View], Row]]
# A mapping with no other keys is a case, and not a row whose keys are columns.
_CASE_FIELDS = {"id", "problem", "solution", "plan", "meta", "created_at", "outcomes"}


def _calibrate(result: str | None = None, agent: str | None = None, coverage: float = DEFAULT_COVERAGE) -> Answerer:
    agent = None if agent is None else validation.name(agent, "agent")
    coverage = validation.number(coverage, "coverage", 0.01, 0.999)

    def answer(view: View) -> Row:
        targets = view.settings.results if result is None else [CalibrateJob(view.settings, result, None).target]
        if not targets:
            raise InputError("No outcome has a result to estimate. Name a numeric feature as the result.")
        stats, notes = Calibrator(view, None, agent, coverage).stats_with_notes(targets)
        row: Row = {}
        for name in targets:
            figures = (stat.estimate, stat.low, stat.high) if (stat := stats.get(name)) else (None, None, None)
            row |= zip((name, f"{name}.low", f"{name}.high"), figures, strict=True)
        return row | {"precedents": next((list(stat.precedents) for stat in stats.values()), []), "notes": notes}

    return calibration_need(None, agent), answer


def _suggest(result: str | None = None, precision: float | None = None) -> Answerer:
    feature = None if result is None else validation.name(result, "result")
    precision = None if precision is None else validation.number(precision, "precision", 0, 1)

    def answer(view: View) -> Row:
        found, rows = suggest(view, feature, precision)
        figures = {"value": found.value, "probability": found.probability}
        return figures | {"precedents": view.ids(rows), "notes": list(found.notes)}

    return suggestion_need(feature), answer


def _route(candidates: Any = None, costs: Any = None, tries: int = 1) -> Answerer:
    request = Request.checked(candidates, costs, False, None, tries, ())

    def answer(view: View) -> Row:
        found, rows = route(view, request)
        best = found.options[0]
        row: Row = {"agent": found.agent, "order": list(found.order), "success": best.success, "low": best.low}
        row |= {"high": best.high, "utility": best.utility}
        row |= {f"result.{name}": amount for name, amount in best.results.items()}
        return row | {"precedents": view.ids(rows), "notes": list(found.notes)}

    return request.need, answer


_ANSWERERS: Mapping[str, tuple[Callable[..., Answerer], tuple[str, ...]]] = {
    "calibrate": (_calibrate, ("result", "agent", "coverage")),
    "suggest": (_suggest, ("result", "precision")),
    "route": (_route, ("candidates", "costs", "tries")),
}
BATCH_JOBS = tuple(_ANSWERERS)


def answer_rows(
    open_view: Callable[[Need, Any, Any], AbstractContextManager[View]],
    schema: Schema,
    job: str,
    cases: Iterable[Mapping[str, Any]],
    options: Mapping[str, Any],
    progress: Callable[[int, int], object] | None,
) -> list[Row]:
    """One row of answers for each case, in order.

    Args:
        open_view: Opens a view for a problem and its features.
        schema: The casebook's schema. Features that it lacks are ignored.
        job: One of `BATCH_JOBS`.
        cases: Mappings with a `problem`, `features` or both, and perhaps an `id`.
        options: The job's options, with None for those not given.
        progress: Is told how many rows are done, and of how many.
    """
    if validation.text(job, "job") not in _ANSWERERS:
        raise InputError(f"There is no batch job {quote(job)}. {did_you_mean(job, BATCH_JOBS)}")
    make, accepted = _ANSWERERS[job]
    given = {name: value for name, value in options.items() if value is not None}
    if unexpected := [name for name in given if name not in accepted]:
        raise InputError(f"The job {quote(job)} takes no {unexpected[0]}. Its options are {', '.join(accepted)}.")
    need, answer = make(**given)
    # What is being predicted must not be given away.
    compared = schema.features.keys() - {given.get("result")}

    cases, rows, answers = list(cases), [], dict[bytes, Row]()
    for number, case in enumerate(cases, 1):
        features = validation.mapping(case.get("features"), "features")
        query = case.get("problem") or None, {name: value for name, value in features.items() if name in compared}
        if (key := repr(query).encode()) not in answers:
            try:
                with open_view(need, *query) as view:
                    answers[key] = answer(view)
                    answers[key]["notes"] += view.caveats
            except InputError as error:
                raise InputError(Message(f"Row {number}: ", error)) from None
        rows.append(({} if case.get("id") is None else {"id": case["id"]}) | deepcopy(answers[key]))
        if progress:
            progress(number, len(cases))
    return rows


def as_cases(rows: Any, book: Any) -> Iterable[Mapping[str, Any]]:
    """The rows as cases. Those that already are pass as they are, and any other table is read for this casebook."""
    from caselore.files.queries import read_queries

    is_table = isinstance(rows, str) or not isinstance(rows, Iterable) or hasattr(rows, "read")
    if is_table or hasattr(rows, "__arrow_c_stream__") or hasattr(rows, "iloc"):
        return read_queries(rows, book)
    records = [validation.mapping(row, "A row") for row in rows]
    is_case = ("features" in record or record.keys() <= _CASE_FIELDS for record in records)
    return records if all(is_case) else read_queries(records, book)
