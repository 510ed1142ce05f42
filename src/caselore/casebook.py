"""The casebook: every public operation, each a few lines that call the packages below."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, TypeVar

from caselore.attempts import Attempt, Savings, answers, credit, runs
from caselore.cases import interchange, limits, times, validation
from caselore.cases.errors import NotFoundError, StoreError, quote
from caselore.cases.frames import Scan
from caselore.cases.interchange import Status, records_for
from caselore.cases.records import Case, Citation, Feedback, Outcome, Step, as_records, plan_steps
from caselore.cases.results import Entry, Match, Retrieval
from caselore.cases.schema import Schema
from caselore.retain import cases, erasure, logs, lookup, retrieval_log
from caselore.retain.books import Book, State
from caselore.retain.log_buffer import LogBuffer
from caselore.retain.retrieval_log import Decision
from caselore.retain.sqlite import SQLiteStore
from caselore.retrieve import embeddings, usefulness
from caselore.retrieve.arrays import Array
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.index import Index, LocalIndex, Need
from caselore.retrieve.text_memory import TextMemoryScorer
from caselore.retrieve.view import View, query_builder
from caselore.reuse import brief, explain, notes
from caselore.reuse.adapt.plan import PLAN_NEED, Plan, adapt
from caselore.reuse.batch import answer_rows, as_cases
from caselore.reuse.calibrate.calibration import (
    DEFAULT_COVERAGE,
    Calibration,
    calibrate,
    calibration_need,
    check_coverage,
)
from caselore.reuse.examples import examples, examples_need
from caselore.reuse.explain import ROUTING, Answer, Explanation, cited_to_decision
from caselore.reuse.fit_cache import run_job
from caselore.reuse.jobs import JOBS, find_job
from caselore.reuse.lessons import LESSON_NEED, Lesson, lessons
from caselore.reuse.route.decision import Request, Routing
from caselore.reuse.route.router import route
from caselore.reuse.suggest.evidence import suggestion_need
from caselore.reuse.suggest.questions import Question, best_questions
from caselore.reuse.suggest.suggestion import Suggestion, suggest
from caselore.revise import evaluation, signals, tuning
from caselore.revise import rules as _rules
from caselore.revise.evaluation import Evaluation
from caselore.revise.rules import RuleChange
from caselore.revise.signals import Cited, Signal, Usage
from caselore.revise.tuning import Tuning

Named = Mapping[str, Any] | None
Time = datetime | date | str | None
OpenView = Callable[[], AbstractContextManager[View]]

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., object])
_QUERY_ARGS = """\
problem: The new problem, as text.
features: Its feature values, by name.
where: A filter on past cases, by feature, `meta.KEY` or built-in field: `{"trade": "roofing", "rooms": {"lte": 2}}`.
as_of: Answer from what was known at this past time.
track: Whether to log the query, so that `explain` and feedback can refer to it.
like: The id of a stored case to use as the query. That case is left out of the answer."""


def _query_method(method: Method) -> Method:
    """Write the parameters that every query shares into the method's docstring, in place of "{query}"."""
    method.__doc__ = inspect.cleandoc(method.__doc__ or "").replace("    {query}", textwrap.indent(_QUERY_ARGS, "    "))
    return method


class Casebook:
    """Cases of one kind, with their outcomes and feedback. Get one from `Lore.casebook`.

    Attributes:
        name: The casebook's name.
    """

    def __init__(self, name: str, book: Book, indexing: Callable[[Book, Embedders], Index] = LocalIndex) -> None:
        self.name = name
        self._book = book
        self._embedders = Embedders()
        self._index = indexing(book, self._embedders)
        self._memory = TextMemoryScorer(book)
        self._log_buffer = LogBuffer(book)

    @property
    def schema(self) -> Schema:
        """The features that cases are compared by, whether declared or inferred."""
        with self._book.reading() as session:
            return session.settings.schema

    @property
    def results(self) -> tuple[str, ...]:
        """The names of the results that outcomes have reported."""
        with self._book.reading() as session:
            return session.settings.results

    @property
    def state(self) -> MutableMapping[str, Any]:
        """A small stored mapping of JSON values, for applications."""
        return State(self._book)

    def retain(self, case: Case | Mapping[str, Any], outcomes: Iterable[Outcome | Mapping[str, Any]] = ()) -> str:
        """Store a case, or a new revision of the case that has its id.

        Args:
            case: The case, or a mapping in the interchange format. Without an id, it gets one from its content.
            outcomes: How the work on it went. Retaining the same case and outcomes again adds nothing.

        Returns:
            The case's id.
        """
        record = interchange.parse(case)
        record = record._replace(outcomes=[*record.outcomes, *as_records(Outcome, outcomes, "outcomes")])
        case_id = embeddings.retain(self._book, self._embedders, record)
        self._memory.catch_up()
        return case_id

    def retain_many(self, records: Iterable[Case | Mapping[str, Any]], *, embed: bool = True) -> int:
        """Store many cases in one transaction: all of them, or none.

        Args:
            records: Cases, or mappings in the interchange format, such as `files.read` and `export` give.
            embed: Whether to embed their text now. If not, call `embed` later.

        Returns:
            How many cases were given.
        """
        count = cases.retain_records(self._book, records_for(self, records), JOBS)
        if embed:
            self.embed()
        return count

    def embed(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Compute the embeddings that are missing, and bring any text memory up to date.

        Args:
            progress: Called with the number of texts done and the total, as the work goes on.

        Returns:
            How many texts were embedded or sent to the text memory.
        """
        return embeddings.complete(self._book, self._embedders, progress) + self._memory.catch_up()

    def get(self, id: str) -> Entry:
        """Look up one case, with its status and outcomes.

        Args:
            id: The case's id.

        Raises:
            NotFoundError: No case has that id.
        """
        with self._book.reading() as session:
            return lookup.entries(session, [session.slot(validation.name(id, "id"))])[0]

    def scan(self, where: Named = None, order_by: str | None = None) -> Scan[Entry]:
        """List every case that passes a filter, hidden ones too.

        The iterator is lazy and has no cap. Cases added while it runs are left out. `to_frame` makes it a frame.

        Args:
            where: A filter: feature names, `meta.KEY` or built-in fields, each with a value or a test.
            order_by: The field to sort by, or `-field` for descending. The default is the order of storing.
        """
        return Scan(lookup.Scan(self._book, where, order_by), lambda: self.schema)

    def values(self, feature: str) -> dict[Any, int]:
        """Count the active cases that have each value of a feature. The members of a set count one by one.

        Args:
            feature: A feature's name, `meta.KEY`, "agent" for the agents of outcomes and plan steps, or "action" for
                the actions of plan steps. If a feature has such a name, write "case.agent" or "case.action".
                "case.meta" counts the keys of meta.

        Returns:
            Each value with its number of cases, the commonest first.

        Raises:
            InputError: There is no such feature, or it is a text or a vector.
        """
        return self._index.values(feature)

    def export(self) -> Iterator[dict[str, Any]]:
        """Give a header and then each case, in the interchange format that `retain_many` restores from."""
        return lookup.export(self._book)

    def __len__(self) -> int:
        with self._book.reading() as session:
            return session.slots - session.erased

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id: object) -> bool:
        with self._book.reading() as session:
            return bool(session.find([validation.name(id, "id")]))

    @_query_method
    def retrieve(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        k: int = 5,
        min_similarity: float = 0,
        rank: str = "similarity",
        discount: Callable[[Mapping[str, Any]], float] | None = None,
        all_text: bool = False,
    ) -> Retrieval:
        """Find the most similar past cases, and show why each one matches.

        Args:
            {query}
            k: How many cases to give.
            min_similarity: Leave out cases that are less similar than this, from 0 to 1.
            rank: Order by "similarity", or by "usefulness", which also counts feedback and age.
            discount: A function from a case's meta to a factor, from 0 to 1, that its score is multiplied by.
            all_text: Also look for the problem's words in solutions, outcomes' notes and steps' errors. The best match
                with any of a case's texts is then the part "case.text" of the breakdown.
        """
        k, floor = validation.integer(k, "k", 1, limits.K), validation.number(min_similarity, "min_similarity", 0, 1)
        need, all_text = Need(k=k, feedback=rank == "usefulness"), validation.boolean(all_text, "all_text")
        open_view = partial(self._view, need, problem, features, where, as_of, like, all_text=all_text)
        with usefulness.rank_cases(open_view, k, floor, rank, discount) as (view, found, scores):
            retrieval = Retrieval(
                id=view.id,
                matches=view.matches(found, scores=scores),
                notes=tuple(notes.query_notes(view, found.rows)),
                approximate=bool(view.caveats),
                query=view.query.asked,
                at=times.from_micros(view.at),
            )
            options = explain.changed_options(self.retrieve, k=k, min_similarity=floor, rank=rank, all_text=all_text)
            retrieval, decision = explain.conclude(view, retrieval, found.rows, track, options)
        self._log(decision)
        return retrieval

    @_query_method
    def brief(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        max_chars: int = 4000,
    ) -> str:
        """Write what worked on similar problems, their pitfalls and what failed, as text for a prompt.

        Args:
            {query}
            max_chars: The most characters that the brief may take.
        """
        max_chars = validation.integer(max_chars, "max_chars", 1, limits.TEXT_CHARS)
        return self._brief(problem, features, where=where, as_of=as_of, like=like, track=track, max_chars=max_chars)[0]

    @_query_method
    def lessons(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        action: str | None = None,
        error: str | None = None,
        k: int = 5,
    ) -> list[Lesson]:
        """Say what goes wrong: the kinds of error that past steps met, and what got past each.

        Give a task for the errors that it is likely to meet, an error for its fix, or nothing for the commonest.

        Args:
            {query}
            action: Give only this tool's or step's errors.
            error: An error message to look up. Its ids, numbers and paths need not match.
            k: How many lessons to give.

        Returns:
            The lessons, the best first. An error that has never come up gives none.
        """
        k = validation.integer(k, "k", 1, limits.K)
        action = None if action is None else validation.name(action, "action")
        error = None if error is None else validation.text(error, "error")
        open_view = partial(self._view, LESSON_NEED, problem, features, where, as_of, like, all_text=True)
        return self._cite(open_view, lambda view: lessons(view, action, error, k), track)[0]

    @_query_method
    def examples(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        k: int = 4,
        max_chars: int = 4000,
    ) -> list[dict[str, str]]:
        """Give cases that worked as earlier turns of a chat, to put before the new problem.

        A model takes these for its own words, and nothing fences them. Use them only if you trust what is stored.

        Args:
            {query}
            k: How many cases to give.
            max_chars: The most characters that the messages may hold. A case that does not fit is left out, never cut.

        Returns:
            Messages with a `role` and a `content`: each case's problem and then its solution, the nearest case last.
        """
        scope: dict[str, Any] = {"where": where, "as_of": as_of, "like": like, "track": track}
        return self._examples(problem, features, **scope, k=k, max_chars=max_chars)[0]

    @_query_method
    def calibrate(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        k: int | None = None,
        agent: str | None = None,
        coverage: float = DEFAULT_COVERAGE,
    ) -> Calibration:
        """Estimate what the work will cost: each result and numeric feature, with an interval.

        Args:
            {query}
            k: How many neighbours to estimate from. By default this is learned from the casebook.
            agent: Count only this agent's outcomes.
            coverage: The share of the time that an interval should hold the true value.
        """
        k = None if k is None else validation.integer(k, "k", 1, limits.K)
        agent = None if agent is None else validation.name(agent, "agent")
        coverage = check_coverage(coverage)
        open_view = partial(self._view, calibration_need(k, agent), problem, features, where, as_of, like)
        options = explain.changed_options(self.calibrate, k=k, agent=agent, coverage=coverage)
        return self._answer(open_view, lambda view: calibrate(view, k, agent, coverage), track, options)

    @_query_method
    def route(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        candidates: Iterable[str] | None = None,
        costs: Mapping[str, float] | None = None,
        explore: bool = False,
        seed: int | None = None,
        tries: int = 1,
        tried: Iterable[str] = (),
    ) -> Routing:
        """Choose who should take the work: the agent with the best expected success, less its costs.

        Args:
            {query}
            candidates: The agents who can do the work. The default is those who have done similar work.
            costs: What one unit of each result is worth in success. With `{"dollars": 0.1}`, a dollar is worth
                ten points.
            explore: Choose at random, each agent as often as it may be the best, so that newcomers get work.
            seed: Makes an exploring choice repeatable.
            tries: How many agents may try in turn, if the work is passed on when one fails. `order` lists them.
            tried: The agents who have just failed at this work. They are left out, and it counts as harder.
        """
        request = Request.checked(candidates, costs, explore, seed, tries, tried)
        open_view = partial(self._view, request.need, problem, features, where, as_of, like)
        return self._answer(open_view, lambda view: route(view, request), track)

    @_query_method
    def adapt(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        agents: Iterable[str] | None = None,
        without: Iterable[str] = (),
        done: Iterable[str | Step] = (),
    ) -> Plan:
        """Propose the steps to follow, from the plans of similar cases.

        Args:
            {query}
            agents: The agents who are available. Steps go only to them.
            without: Actions to leave out of the plan.
            done: The actions taken so far, in order. The plan is then what remains.
        """
        available = None if agents is None else validation.names(agents, "An agent")
        left_out = validation.names(without, "An action")
        taken = [step.action for step in plan_steps([done] if isinstance(done, str) else done)]
        open_view = partial(self._view, PLAN_NEED, problem, features, where, as_of, like)
        options = explain.changed_options(self.adapt, agents=available, without=tuple(left_out), done=tuple(taken))
        return self._answer(open_view, lambda view: adapt(view, available, left_out, taken), track, options)

    @_query_method
    def suggest(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        feature: str | None = None,
        precision: float | None = None,
    ) -> Suggestion:
        """Give the likeliest past solution, or value of a category, with its probability and precedents.

        Args:
            {query}
            feature: The category to suggest a value of, in place of a solution.
            precision: Give no value unless answers that are this sure are right this share of the time, such as 0.95.
        """
        feature = None if feature is None else validation.name(feature, "feature")
        precision = None if precision is None else validation.number(precision, "precision", 0, 1)
        open_view = partial(self._view, suggestion_need(feature), problem, features, where, as_of, like)
        options = explain.changed_options(self.suggest, feature=feature, precision=precision)
        return self._answer(open_view, lambda view: suggest(view, feature, precision), track, options)

    @_query_method
    def questions(
        self,
        problem: str | None = None,
        features: Named = None,
        *,
        where: Named = None,
        as_of: Time = None,
        track: bool = True,
        like: str | None = None,
        feature: str | None = None,
        skip: Iterable[str] = (),
        k: int = 3,
    ) -> list[Question]:
        """List the unknown features whose values would tell most about the solution, the most telling first.

        Args:
            {query}
            feature: The category whose value is sought, in place of a solution.
            skip: Features not to ask about, such as those that nobody knows.
            k: How many questions to give at most. There are none once no answer would help.
        """
        feature = None if feature is None else validation.name(feature, "feature")
        skipped, k = validation.names(skip, "A feature"), validation.integer(k, "k", 1, limits.K)
        open_view = partial(self._view, suggestion_need(feature), problem, features, where, as_of, like)
        options = explain.changed_options(self.questions, feature=feature, skip=tuple(skipped), k=k)
        to_decision = explain.question_logger(options)
        return self._cite(open_view, lambda view: best_questions(view, feature, skipped, k), track, to_decision)[0]

    def batch(
        self,
        job: str,
        rows: Iterable[Mapping[str, Any]],
        *,
        where: Named = None,
        as_of: Time = None,
        result: str | None = None,
        agent: str | None = None,
        coverage: float | None = None,
        precision: float | None = None,
        candidates: Iterable[str] | None = None,
        costs: Mapping[str, float] | None = None,
        tries: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> list[dict[str, Any]]:
        """Answer every row of a table with `calibrate`, `suggest` or `route`. Nothing is logged.

        Args:
            job: "calibrate", "suggest" or "route".
            rows: The problems: records, or in Python a frame or file. Columns that are not features are ignored.
            where: Go only by the cases that pass this filter.
            as_of: Answer as at this past time.
            result: The one result or numeric feature to estimate, or the category to suggest. It is left out of the
                rows. The default is every result, or the solution.
            agent: For "calibrate", go by this agent's outcomes alone.
            coverage: For "calibrate", how often an interval should hold the truth, if not 0.8.
            precision: For "suggest", how often the answers that are given must be right.
            candidates: For "route", the agents who can do the work.
            costs: For "route", what one unit of each result is worth in success.
            tries: For "route", how many agents may try in turn.
            progress: Is called with the number of rows done and their total.

        Returns:
            A flat mapping for each row, in order, with its answer, `precedents` and `notes`.
        """
        options: dict[str, Any] = {"result": result, "agent": agent, "coverage": coverage, "precision": precision}
        options |= {"candidates": candidates, "costs": costs, "tries": tries}
        open_view = partial(self._view, where=where, as_of=as_of, like=None)
        return answer_rows(self._book, open_view, job, as_cases(rows, self), options, progress)

    def attempt(self, problem: str | None = None, features: Named = None, **options: Any) -> Attempt:
        """Wrap one piece of work in `with` or `async with`: it is advised at the start and retained at the end.

        An attempt fails open: if the store fails, the work goes on without advice.

        Args:
            problem: The task, as text.
            features: Its feature values, by name.
            **options: The keyword arguments of `Attempt`.
        """
        return Attempt(self, problem, features, **options)

    def savings(self) -> Savings:
        """Count the runs that were answered from memory, with `attempt(reuse=...)`, and what that saved."""
        return answers.savings(self)

    def tune(self, job: str, result: str | None = None, costs: Mapping[str, float] | None = None) -> Tuning:
        """Learn which features matter for a job, and keep the new settings only if they predict better.

        Args:
            job: The name of the job to tune.
            result: For "calibrate", the result to tune for. For "suggest", the category, if not the solution.
            costs: For "route", the costs that you route by.
        """
        # An index of its own, since a view keeps every other query on its index waiting.
        with LocalIndex(self._book, self._embedders).view(query_builder()) as view:
            chosen = find_job(view.session.settings, job, result, costs)
            found = tuning.tune(view, chosen)
        if found.kept:
            tuning.store(self._book, chosen.tuning_key, found.settings)
        return found

    def untune(self, job: str, result: str | None = None) -> bool:
        """Go back to a job's default settings.

        Args:
            job: The job, as it was given to `tune`.
            result: The result that it was tuned for, if any.

        Returns:
            Whether the job had been tuned.
        """
        with self._book.reading() as session:
            chosen = find_job(session.settings, job, result)
        return tuning.store(self._book, chosen.tuning_key, None)

    def evaluate(
        self,
        job: str,
        result: str | None = None,
        costs: Mapping[str, float] | None = None,
        *,
        method: str | None = None,
    ) -> Evaluation:
        """Score a job on this casebook's own history, beside the obvious baseline.

        Nothing is written, and no case is predicted from its own outcomes.

        Args:
            job: The name of the job to score.
            result: For "calibrate", the result to score. For "suggest", the category, if not the solution.
            costs: For "route", the costs that you route by.
            method: "replay" predicts each case from earlier ones, and "folds" cross-validates. The default is
                replay, if the cases' times allow it.
        """
        with self._book.reading() as session:
            chosen = find_job(session.settings, job, result, costs)
            is_tuned = chosen.tuning_key in session.settings.tuning
        return evaluation.evaluate(self, _scratch, chosen, costs, method, is_tuned)

    def revise(self, rules: Iterable[Mapping[str, Any]] | None = None, dry_run: bool = False) -> list[RuleChange]:
        """Retire, supersede or correct cases by rules about their outcomes and feedback.

        Args:
            rules: The rules. The default is those stored in `state["rules"]`.
            dry_run: Only show what would change.

        Returns:
            The changes, which `unrevise` can reverse.
        """
        return _rules.revise(self._book, rules, dry_run)

    def changes(self) -> list[RuleChange]:
        """List every change that `revise` has made, the oldest first."""
        return _rules.history(self._book)

    def unrevise(self, ids: Iterable[RuleChange | str] | RuleChange | str) -> list[RuleChange]:
        """Reverse changes that `revise` made.

        Args:
            ids: The changes, or their ids.

        Returns:
            The changes that were reversed.
        """
        return _rules.undo(self._book, ids)

    def signals(self, *, min_days: float = signals.MIN_DAYS, stale_days: float = signals.STALE_DAYS) -> list[Signal]:
        """List the cases that need attention: misleading, stale, never found or near-duplicates.

        A signal that someone has answered with Keep, in the console, is left out.

        Args:
            min_days: A case younger than this is not reported for going unused.
            stale_days: A case that no query has found for this long is stale.
        """
        self._log_buffer.flush()
        with self._book.reading() as session:
            return signals.find_signals(session, min_days, stale_days)

    def usage(self) -> list[Usage]:
        """Count how often each active case was found, cited and rated, the most useful first."""
        self._log_buffer.flush()
        return signals.usage(self._book)

    def feedback(self, case_id: str) -> list[Feedback]:
        """List the feedback on a case, the oldest first.

        Args:
            case_id: The case's id.
        """
        return signals.feedback(self._book, case_id)

    def citations(self, case_id: str | None = None, source: str | None = None) -> list[Cited]:
        """List which cases were consulted for which work items, the oldest first.

        Args:
            case_id: Give only this case's citations.
            source: Give only this work item's citations.
        """
        return signals.citations(self._book, case_id, source)

    def compact(self, keep_days: float = 90) -> int:
        """Drop old retrievals from the log. Signals, rankings and routing decisions are not affected.

        Args:
            keep_days: Retrievals older than this many days are dropped.

        Returns:
            How many were dropped.
        """
        self._log_buffer.flush()
        return signals.compact(self._book, keep_days)

    def record_outcome(
        self,
        case_id: str,
        success: bool | float | None = None,
        *,
        agent: str | None = None,
        results: Mapping[str, float] | None = None,
        note: str | None = None,
        key: str | None = None,
        at: Time = None,
    ) -> Entry:
        """Record how the work on a case went.

        A verdict on an unjudged attempt completes that attempt's outcome, keeping its agent and results. It also
        gives weak feedback to the precedents that the attempt was shown.

        Args:
            case_id: The case's id.
            success: True, false or a score from 0 to 1. Leave it out if the work has not been judged.
            agent: Who did the work.
            results: Named numbers, such as a cost or a duration.
            note: What happened, in words.
            key: Names this outcome. Sending a key again is a retry, or with other content a correction.
            at: When it happened. The default is now.

        Returns:
            The case as it now stands.
        """
        given: dict[str, Any] = {"agent": agent, "results": results, "note": note, "key": key, "at": at}
        outcome = Outcome(success=success, **given)
        with self._book.writing() as session:
            slot = session.slot(validation.name(case_id, "case_id"))
            outcome = runs.apply_late_verdict(outcome, lambda: lookup.entries(session, [slot])[0].outcomes)
            session.settings = session.settings.with_results(outcome.results)
            logs.append(session, logs.OUTCOMES, slot, logs.to_line(outcome), session.now)
            entry = lookup.entries(session, [slot])[0]
        credit.rate_after_verdict(self, entry, outcome.key)
        return entry

    def record_feedback(
        self,
        case_id: str,
        helped: bool | float,
        *,
        context: str | None = None,
        retrieval: str | None = None,
        source: str | None = None,
        note: str | None = None,
        key: str | None = None,
        at: Time = None,
    ) -> Entry:
        """Record whether a case helped with another problem.

        Args:
            case_id: The id of the case that was consulted.
            helped: True, false or a score from 0 to 1.
            context: The problem that it was consulted for.
            retrieval: The id of the answer that showed the case. Its query is the default context.
            source: The work item that it was consulted for, such as an issue.
            note: Why it did or did not help.
            key: Names this feedback. Sending a key again is a retry, or with other content a correction.
            at: When it happened. The default is now.

        Returns:
            The case as it now stands.
        """
        given: dict[str, Any] = {"context": context, "retrieval": retrieval, "source": source, "note": note}
        feedback = Feedback(helped=helped, **given, key=key, at=None if at is None else times.to_utc(at, "at"))
        waiting = self._log_buffer.waiting(feedback.retrieval) if feedback.retrieval else None
        with self._book.writing() as session:
            slot = session.slot(validation.name(case_id, "case_id"))
            retrieval_log.record_feedback(session, slot, feedback, waiting)
            return lookup.entries(session, [slot])[0]

    def retract(self, case_id: str, key: str, *, log: str | None = None) -> Entry:
        """Withdraw an outcome or a piece of feedback. Recording it again brings it back.

        Args:
            case_id: The case's id.
            key: The key of the outcome or feedback.
            log: "outcomes" or "feedback", if both have this key and only one should go.

        Returns:
            The case as it now stands.
        """
        with self._book.writing() as session:
            case_id, key = validation.name(case_id, "case_id"), validation.name(key, "key")
            logs.retract(session, case_id, key, None if log is None else logs.named_log(log))
            entry = lookup.entries(session, [session.slot(case_id)])[0]
        credit.rate_after_verdict(self, entry, key)
        return entry

    def cite(self, case_ids: Iterable[str] | str, source: str, by: str | None = None) -> int:
        """Record that cases were consulted for a work item.

        Args:
            case_ids: The ids of the cases.
            source: The work item, such as an issue or a pull request.
            by: Who consulted them.

        Returns:
            How many of the citations are new.
        """
        citation, ids = Citation(source=source, by=by), validation.names(case_ids, "A case id")
        with self._book.writing() as session:
            return sum(logs.cite(session, session.slot(case_id), citation) for case_id in ids)

    def retire(self, id: str, reason: str | None = None) -> Entry:
        """Hide a case from queries until it is reinstated.

        Args:
            id: The case's id.
            reason: Why it should no longer be used.
        """
        return self._set_status(id, Status(interchange.RETIRED, reason))

    def supersede(self, old: str, new: str, reason: str | None = None) -> Entry:
        """Hide a case in favour of another.

        Args:
            old: The id of the case to hide.
            new: The id of the case that replaces it.
            reason: Why it is replaced.
        """
        return self._set_status(old, Status(interchange.SUPERSEDED, reason, validation.name(new, "new")))

    def reinstate(self, id: str) -> Entry:
        """Bring a retired or superseded case back into queries.

        Args:
            id: The case's id.
        """
        return self._set_status(id, Status(interchange.ACTIVE))

    def erase(self, id: str | Iterable[str]) -> None:
        """Remove cases for good, with their logs and the queries about them.

        A SQLite file is rewritten to leave no trace, so give many ids at once. PostgreSQL may keep the bytes until
        it reuses the space, and in its write-ahead log, standbys and backups.

        Args:
            id: A case's id, or several.
        """
        ids = validation.names(id, "id")
        self._log_buffer.flush(wait=None)
        with self._book.writing() as session:
            erasure.erase(session, ids)
        try:
            try:
                self._index.forget()
            finally:
                self._book.store.scrub()
        except StoreError as error:
            raise StoreError(f"Erased, but traces remain in the files. Erase again to remove them. {error}") from error
        try:
            self._memory.catch_up()
        except StoreError as error:
            raise StoreError(f"Erased, but the text memory may still hold the text. Erase again. {error}") from error

    def explain(self, id: str) -> Retrieval | Explanation | Routing:
        """Show a past answer as it was decided, with its cases as they were then.

        Args:
            id: The `id` of the answer.

        Returns:
            A routing or a retrieval as it was given. For any other answer, its precedents with the `answer` itself.

        Raises:
            NotFoundError: The query was not tracked, or has been compacted away.
        """
        waiting = self._log_buffer.waiting(id := validation.name(id, "id"))
        with self._book.reading() as session:
            if (decision := retrieval_log.read(session, id, waiting)) is None:
                raise NotFoundError(f"{session.label} has no retrieval {quote(id)}. Untracked queries are not kept.")
            return explain.explain(session, decision)

    def _brief(
        self,
        problem: str | None,
        features: Named,
        *,
        where: Named,
        as_of: Time,
        like: str | None,
        track: bool,
        max_chars: int,
    ) -> tuple[str, Sequence[Match]]:
        open_view = partial(self._view, brief.BRIEF_NEED, problem, features, where, as_of, like)
        return self._cite(open_view, lambda view: brief.brief(view, max_chars), track)

    def _examples(
        self,
        problem: str | None,
        features: Named,
        *,
        where: Named,
        as_of: Time,
        like: str | None,
        track: bool,
        k: int,
        max_chars: int,
    ) -> tuple[list[dict[str, str]], Sequence[Match]]:
        k = validation.integer(k, "k", 1, limits.K)
        max_chars = validation.integer(max_chars, "max_chars", 1, limits.TEXT_CHARS)
        open_view = partial(self._view, examples_need(k), problem, features, where, as_of, like)
        return self._cite(open_view, lambda view: examples(view, k, max_chars), track)

    def _stored_ids(self, ids: list[str]) -> list[str]:
        """Those of these ids that a case has."""
        with self._book.reading() as session:
            return list(session.find(ids))

    def _adopt(self, schema: Schema) -> None:
        """Take from a schema what cannot be stored."""
        self._embedders.adopt(schema)
        self._memory.adopt(schema)

    def _set_status(self, case_id: str, status: Status) -> Entry:
        if status.reason is not None:
            validation.text(status.reason, "reason")
        with self._book.writing() as session:
            slot = cases.change_status(session, validation.name(case_id, "id"), status)
            return lookup.entries(session, [slot])[0]

    @contextmanager
    def _view(
        self,
        need: Need,
        problem: str | None,
        features: Named,
        where: Named,
        as_of: Time,
        like: str | None,
        *,
        all_text: bool = False,
    ) -> Iterator[View]:
        if problem is not None or like is not None:
            self._memory.catch_up()
        with self._index.view(query_builder(problem, features, where, as_of, like), need) as view:
            self._memory.rescore(view, need.k)
            yield view.with_all_text() if all_text else view

    def _answer(
        self, open_view: OpenView, job: Callable[[View], tuple[Answer, Array]], track: bool, options: Named = None
    ) -> Answer:
        """Run and log a job that gives a result with an id, and the rows of its precedents."""
        answer, decision = run_job(open_view, lambda view: explain.conclude(view, *job(view), track, options))
        self._log(decision)
        return answer

    def _cite(
        self,
        open_view: OpenView,
        job: Callable[[View], tuple[T, Array, Sequence[Match]]],
        track: bool,
        to_decision: Callable[[View, T, Array, Sequence[Match]], Decision] = cited_to_decision,
    ) -> tuple[T, Sequence[Match]]:
        """Run a job that gives a text or a list, with the rows and matches behind it. Log it with `to_decision`."""

        def run(view: View) -> tuple[T, Sequence[Match], Decision | None]:
            answer, rows, matches = job(view)
            return answer, matches, to_decision(view, answer, rows, matches) if track else None

        answer, matches, decision = run_job(open_view, run)
        self._log(decision)
        return answer, matches

    def _log(self, decision: Decision | None) -> None:
        """A routing is stored at once, since work is handed out by it. Other queries may wait in a buffer."""
        if decision and decision.kind == ROUTING:
            with self._book.writing() as session:
                retrieval_log.write(session, [decision])
        elif decision:
            self._log_buffer.add(decision)

    def _close(self) -> None:
        self._log_buffer.close()
        self._index.close()


@contextmanager
def _scratch(schema: Schema) -> Iterator[Casebook]:
    """An empty casebook in memory, so that an evaluation cannot see the cases it is scored on."""
    store = SQLiteStore(":memory:", 0)
    book = Casebook("scratch", Book(store, "default", "scratch"))
    try:
        with book._book.writing() as session:
            cases.declare_schema(session, replace(schema, problem=replace(schema.problem, memory=None)))
        yield book
    finally:
        book._close()
        store.close()
