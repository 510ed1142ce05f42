"""Answering every row of a table with one job, as flat rows that become a frame or a file.

Rows that give the same parts are answered in blocks. A single query is a block of one, so the answers are a loop's.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.errors import InputError, Message, did_you_mean, quote
from caselore.cases.schema import Schema
from caselore.retain.books import Book, Session
from caselore.retrieve.block import QueryBlock, block_size
from caselore.retrieve.index import Need
from caselore.retrieve.view import View, query_builder
from caselore.reuse.calibrate.calibration import DEFAULT_COVERAGE, Calibrator, calibration_need, check_coverage
from caselore.reuse.calibrate.job import CalibrateJob
from caselore.reuse.fit_cache import run_job
from caselore.reuse.notes import MAX_LISTED, spelling_hint
from caselore.reuse.route.decision import Request
from caselore.reuse.route.router import Router
from caselore.reuse.suggest.evidence import Evidence, suggestion_need
from caselore.reuse.suggest.suggestion import suggest_from

Row = dict[str, Any]
# Opens a view for a need, a problem and its features.
OpenView = Callable[[Need, Any, Any], AbstractContextManager[View]]
# A mapping with no other keys is a case, and not a row whose keys are columns.
_CASE_FIELDS = {"id", "problem", "solution", "plan", "meta", "created_at", "outcomes"}


class _Answerer(NamedTuple):
    """What a job reads from the index, how it answers a block of queries, and how many it takes at a time.

    A block holds the index's lock, so it should take no more than about a tenth of a second.
    """

    need: Need
    answer: Callable[[QueryBlock], Iterable[Row]]
    max_block: int = 64


def _calibrate(result: str | None = None, agent: str | None = None, coverage: float = DEFAULT_COVERAGE) -> _Answerer:
    agent = None if agent is None else validation.name(agent, "agent")
    coverage = check_coverage(coverage)

    def answer(block: QueryBlock) -> Iterator[Row]:
        settings = block.view.settings
        targets = settings.results if result is None else [CalibrateJob(settings, result, None).target]
        if not targets:
            raise InputError("No outcome has a result to estimate. Name a numeric feature as the result.")
        calibrator = Calibrator(block, None, agent, coverage)
        estimates = calibrator.estimates(targets)
        for stats, notes in zip((own.stats for own in estimates), calibrator.notes(estimates), strict=True):
            row: Row = {}
            for name in targets:
                figures = (stat.estimate, stat.low, stat.high) if (stat := stats.get(name)) else (None, None, None)
                row |= zip((name, f"{name}.low", f"{name}.high"), figures, strict=True)
            yield row | {"precedents": next((list(stat.precedents) for stat in stats.values()), []), "notes": notes}

    return _Answerer(calibration_need(None, agent), answer)


def _suggest(result: str | None = None, precision: float | None = None) -> _Answerer:
    feature = None if result is None else validation.name(result, "result")
    precision = None if precision is None else validation.number(precision, "precision", 0, 1)

    def answer(block: QueryBlock) -> Iterator[Row]:
        # Each query has a regression of its own, so there is no arithmetic to share.
        for found, precedents in (suggest_from(Evidence(view, feature), precision) for view in block.views):
            options = [
                {"value": option.value, "probability": option.probability, "precedents": list(option.precedents)}
                for option in found.options
            ]
            row = {"value": found.value, "probability": found.probability, "options": options}
            yield row | {"precedents": block.view.ids(precedents), "notes": list(found.notes)}

    return _Answerer(suggestion_need(feature), answer, max_block=8)


def _route(candidates: Any = None, costs: Any = None, tries: int = 1) -> _Answerer:
    request = Request.checked(candidates, costs, False, None, tries, ())

    def answer(block: QueryBlock) -> Iterator[Row]:
        router = Router(block, request)
        for choice in map(router.choose, range(len(block))):
            best, order = router.option(choice, choice.order[0]), [router.names[agent] for agent in choice.order]
            row: Row = {"agent": best.agent, "order": order, "success": best.success, "low": best.low}
            row |= {"high": best.high, "utility": best.utility}
            row |= {f"result.{name}": amount for name, amount in best.results.items()}
            yield row | {"precedents": block.view.ids(choice.precedents.rows), "notes": choice.notes}

    return _Answerer(request.need, answer)


_ANSWERERS: Mapping[str, tuple[Callable[..., _Answerer], tuple[str, ...]]] = {
    "calibrate": (_calibrate, ("result", "agent", "coverage")),
    "suggest": (_suggest, ("result", "precision")),
    "route": (_route, ("candidates", "costs", "tries")),
}
BATCH_JOBS = tuple(_ANSWERERS)


def answer_rows(
    book: Book,
    open_view: OpenView,
    job: str,
    cases: Iterable[Mapping[str, Any]],
    options: Mapping[str, Any],
    progress: Callable[[int, int], object] | None,
) -> list[Row]:
    """One row of answers for each case, in order.

    Args:
        book: The casebook. Features that its schema lacks are ignored.
        open_view: Opens a view for a problem and its features.
        job: One of `BATCH_JOBS`.
        cases: Mappings with a `problem`, `features` or both, and perhaps an `id`.
        options: The job's options, with None for those not given.
        progress: Is told how many rows are done, and of how many.
    """
    if validation.text(job, "job") not in _ANSWERERS:
        raise InputError(f"There is no batch job {quote(job)}. {did_you_mean(job, BATCH_JOBS)}")
    make, accepted = _ANSWERERS[job]
    options = {name: value for name, value in options.items() if value is not None}
    if unexpected := [name for name in options if name not in accepted]:
        raise InputError(f"The job {quote(job)} takes no {unexpected[0]}. Its options are {', '.join(accepted)}.")
    answerer, cases, n_done = make(**options), list(cases), 0
    with book.reading() as session:
        groups = _distinct_questions(session, cases, options.get("result"))
        spelling_notes = _check_names(session.settings.schema, cases)
    rows: list[Row] = [{} if case.get("id") is None else {"id": case["id"]} for case in cases]
    for waiting in groups:
        while waiting:
            open_first = partial(open_view, answerer.need, waiting[0].problem, waiting[0].features)
            for answer in run_job(open_first, partial(_answer_block, answerer, waiting), is_urgent=False):
                answer["notes"] += spelling_notes
                first, *repeats = waiting.popleft().places
                for place in repeats:
                    rows[place] |= deepcopy(answer)
                rows[first] |= answer
                n_done += 1 + len(repeats)
            if progress:
                progress(n_done, len(cases))
    return rows


class _Question(NamedTuple):
    """A problem and its features, the parts that they come to, and the places of the rows that ask it."""

    problem: Any
    features: Mapping[str, Any]
    parts: Mapping[str, Any]
    places: list[int]


def _distinct_questions(
    session: Session, cases: Sequence[Mapping[str, Any]], target: str | None
) -> list[deque[_Question]]:
    """The questions that the rows ask, in groups that give the same parts. A bad row is refused before any work."""
    # What is being predicted must not be given away.
    schema = session.settings.schema
    known = {name: name for name in schema.features} | dict(schema.aliases)
    compared = {name for name, meant in known.items() if meant in schema.features and meant != target}
    groups = defaultdict[tuple[str, ...], dict[str, _Question]](dict)
    for place, case in enumerate(cases):
        try:
            problem, features = case.get("problem") or None, validation.mapping(case.get("features"), "features")
            features = {name: value for name, value in features.items() if name in compared}
            parts = query_builder(problem, features)(session).parts
        except InputError as error:
            raise InputError(Message(f"Row {place + 1}: ", error)) from None
        groups[tuple(parts)].setdefault(repr(parts), _Question(problem, features, parts, [])).places.append(place)
    return [deque(group.values()) for group in groups.values()]


def _check_names(schema: Schema, cases: Sequence[Mapping[str, Any]]) -> list[str]:
    """A note for each name that is ignored, but looks like a slip for a feature that no row has.

    Raises:
        InputError: The rows have features, but no problem and no feature that the casebook knows.
    """
    names = dict.fromkeys(name for case in cases for name in case.get("features") or ())
    unknown = [name for name in names if name not in schema.features and name not in schema.aliases]
    if unknown and len(unknown) == len(names) and schema.features and not any(case.get("problem") for case in cases):
        raise InputError(f"There is no feature {quote(unknown[0])}. {did_you_mean(str(unknown[0]), schema.features)}")
    absent = [name for name in schema.features if name not in names]
    hints = ((name, spelling_hint(str(name), absent)) for name in unknown if absent)
    return [f"{quote(name)} is not a feature, so it was ignored.{hint}" for name, hint in hints if hint][:MAX_LISTED]


def _answer_block(answerer: _Answerer, waiting: Iterable[_Question], view: View) -> list[Row]:
    """The answers to as many of the questions as make a block. `view` is that of the first."""
    others = islice(waiting, 1, block_size(view, answerer.max_block))
    rows = list(answerer.answer(QueryBlock([view, *(view.with_parts(question.parts) for question in others)])))
    for row in rows:
        row["notes"] += view.caveats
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
