"""The casebook: every public operation, each a few lines that call the packages below."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from caselore.attempts import Attempt, verdicts
from caselore.cases import interchange, limits, times, values
from caselore.cases.errors import NotFoundError, StoreError, shown
from caselore.cases.interchange import Status
from caselore.cases.records import Case, Citation, Feedback, Outcome, records
from caselore.cases.results import Entry, Match, Retrieval
from caselore.cases.schema import Schema
from caselore.retain import citations, decisions, entries, erasure, logs, scanning, schemas, upsert, versions
from caselore.retain.books import Book
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.state import State
from caselore.retain.tracker import Tracker
from caselore.retrieve import embedding, explaining, scoring
from caselore.retrieve.arrays import Array
from caselore.retrieve.asking import asking
from caselore.retrieve.delegation import Delegation
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.index import Index, LocalIndex, Need
from caselore.retrieve.view import View
from caselore.reuse import brief, notes
from caselore.reuse.calibrate import Calibration, Calibrator
from caselore.reuse.plans.adapt import Plan, adapt
from caselore.reuse.routing import route
from caselore.reuse.routing.route import Routing
from caselore.revise import curation, evaluation, jobs, tuning
from caselore.revise import rules as _rules
from caselore.revise.curation import Cited, Signal, Usage
from caselore.revise.evaluation import Evaluation
from caselore.revise.rules import RuleChange
from caselore.revise.tuning import Tuning

Named = Mapping[str, Any] | None
Time = datetime | date | str | None
_APPROXIMATE = "\nThe search was approximate."


class Casebook:
    """Cases of one kind, with their logs. Get one from `Lore.casebook`.

    A query is a `problem` text, `features`, or both. `where` filters, `as_of` asks as at a past time, and
    `track=False` keeps it out of the retrieval log. `like` starts from a stored case, and leaves that case out.
    """

    def __init__(self, name: str, book: Book, indexing: Callable[[Book, Embedders], Index] = LocalIndex) -> None:
        self.name = name
        self._book = book
        self._embedders = Embedders()
        self._index = indexing(book, self._embedders)
        self._memory = Delegation(book)
        self._tracker = Tracker(book)

    @property
    def schema(self) -> Schema:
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
        """Store a case, or a new revision of it, and give its id."""
        record = interchange.parse(case)
        record = record._replace(outcomes=[*record.outcomes, *records(Outcome, outcomes, "outcomes")])
        case_id = embedding.retain(self._book, self._embedders, record)
        self._memory.catch_up()
        return case_id

    def retain_many(self, records: Iterable[Case | Mapping[str, Any]], *, embed: bool = True) -> int:
        """Store cases or interchange mappings, all or none, and give their count. `embed=False` leaves that step."""
        count = upsert.retain(self._book, records)
        if embed:
            self.embed()
        return count

    def embed(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Store missing embeddings, update any text memory, and count both. `progress` is told (done, total)."""
        return embedding.complete(self._book, self._embedders, progress) + self._memory.catch_up()

    def get(self, id: str) -> Entry:
        with self._book.reading() as session:
            return entries.entries(session, [session.slot(values.name(id, "id"))])[0]

    def scan(self, where: Named = None, order_by: str | None = None) -> Iterator[Entry]:
        """Every case that passes `where`, hidden ones too, as stored or by a field. "-name" orders descending."""
        return iter(scanning.Scan(self._book, where, order_by))

    def export(self) -> Iterator[dict[str, Any]]:
        """A header and then each case, as interchange mappings from which `retain_many` restores the casebook."""
        return scanning.export(self._book)

    def __len__(self) -> int:
        with self._book.reading() as session:
            return session.slots - session.erased

    def __bool__(self) -> bool:
        return True

    def __contains__(self, id: object) -> bool:
        with self._book.reading() as session:
            return bool(session.find([values.name(id, "id")]))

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
    ) -> Retrieval:
        """The `k` best cases by `rank`, "similarity" or "usefulness", each with the breakdown of its similarity.

        `discount` takes a case's meta and gives a factor from 0 to 1 for its score.
        """
        k, floor = values.whole(k, "k", 1, limits.K), values.number(min_similarity, "min_similarity", 0, 1)
        with self._view(Need(k=k, feedback=rank == "usefulness"), problem, features, where, as_of, like) as view:
            found, scores = scoring.best(view, k, floor, rank, discount)
            matches, said = view.matches(found, scores=scores), (*notes.about_query(view, found.rows), *view.caveats)
            self._track(view, "retrieval", found.rows, matches, track)
            return Retrieval(
                id=view.id,
                matches=matches,
                notes=said,
                approximate=bool(view.caveats),
                query=view.query.asked,
                at=times.from_micros(view.at),
            )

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
        """The most useful precedents as text for a prompt, in at most `max_chars` characters."""
        max_chars = values.whole(max_chars, "max_chars", 1, limits.TEXT_CHARS)
        return self._brief(problem, features, where=where, as_of=as_of, like=like, track=track, max_chars=max_chars)[0]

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
        coverage: float = 0.8,
    ) -> Calibration:
        """Estimate each result and numeric feature, with an interval meant to hold it `coverage` of the time."""
        k = None if k is None else values.whole(k, "k", 1, limits.K)
        agent = None if agent is None else values.name(agent, "agent")
        coverage = values.number(coverage, "coverage", 0.01, 0.999)
        need = Need("calibrate", k or 0, () if agent is None else (agent,))
        with self._view(need, problem, features, where, as_of, like) as view:
            calibration, rows = Calibrator(view, k, agent, coverage).calibration()
            self._track(view, "calibration", rows, calibration.precedents, track)
            return replace(calibration, notes=calibration.notes + view.caveats)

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
    ) -> Routing:
        """Who should take this: the best success less `costs` times results. `explore` samples, so all get tried."""
        names = None if candidates is None else values.names(candidates, "A candidate")
        seed = None if seed is None else values.whole(seed, "seed", 0, 2**63)
        with self._view(Need("route", agents=names or ()), problem, features, where, as_of, like) as view:
            routing, rows = route.route(view, names, costs, values.flag(explore, "explore"), seed)
            made = track and explaining.decision(
                view, "routing", rows, routing.precedents, routing=route.logged(routing)
            )
        if made:
            with self._book.writing() as session:
                decisions.write(session, [made])
        return replace(routing, notes=routing.notes + view.caveats)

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
    ) -> Plan:
        """The steps to follow, given only to the available `agents`, and `without` the named actions."""
        available = None if agents is None else values.names(agents, "An agent")
        left_out = values.names(without, "An action")
        with self._view(Need("adapt"), problem, features, where, as_of, like) as view:
            plan, rows = adapt(view, available, left_out)
            self._track(view, "plan", rows, plan.precedents, track)
            return replace(plan, notes=plan.notes + view.caveats)

    def attempt(self, problem: str | None = None, features: Named = None, **options: Any) -> Attempt:
        """One piece of work, for `with` or `async with`: advised at its start, retained at its end, failing open.

        `id`, `meta` and `agent` describe its case, and repeating an `id` updates that case. It is routed if it has
        `candidates`. `exclude` lists exception types that are no failure, `timeout` bounds each wait for the store,
        and `resume` takes what `Attempt.pause` gave. The other options are those of `brief` and `route`.
        """
        return Attempt(self, problem, features, **options)

    def tune(self, job: str, result: str | None = None, costs: Mapping[str, float] | None = None) -> Tuning:
        """Learn the settings of "route", "calibrate" (for one `result`) or "adapt", keeping them only if they win."""
        # An index of its own, since a view keeps every other query on its index waiting.
        with LocalIndex(self._book, self._embedders).view(asking()) as view:
            found = tuning.tune(view, job, result, costs)
        if found.kept:
            tuning.store(self._book, jobs.tuning_key(found.job, found.result), found.settings)
        return found

    def untune(self, job: str, result: str | None = None) -> bool:
        """Go back to a job's default settings, and say whether it had been tuned."""
        with self._book.reading() as session:
            result = jobs.target(session.settings, job, result)
        return tuning.store(self._book, jobs.tuning_key(job, result), None)

    def evaluate(
        self,
        job: str,
        result: str | None = None,
        costs: Mapping[str, float] | None = None,
        *,
        method: str | None = None,
    ) -> Evaluation:
        """How a job does on this casebook's own history, by "replay" or "folds", beside the obvious baseline."""
        with self._book.reading() as session:
            result = jobs.target(session.settings, job, result, costs)
            tuned = jobs.tuning_key(job, result) in session.settings.tuning
        return evaluation.evaluate(self, _scratch, job, result, costs, method, tuned)

    def revise(self, rules: Iterable[Mapping[str, Any]] | None = None, dry_run: bool = False) -> list[RuleChange]:
        """Change cases by these rules, or by those stored in `state["rules"]`, and give the changes."""
        return _rules.revise(self._book, rules, dry_run)

    def changes(self) -> list[RuleChange]:
        """Every change that `revise` has made, the oldest first."""
        return _rules.history(self._book)

    def unrevise(self, ids: Iterable[RuleChange | str] | RuleChange | str) -> list[RuleChange]:
        """Reverse these changes, given as they are or by id."""
        return _rules.undo(self._book, ids)

    def signals(self, *, min_days: float = 30, stale_days: float = 90) -> list[Signal]:
        """Cases that need attention. One younger than `min_days` is not reported for going unused."""
        self._tracker.flush()
        with self._book.reading() as session:
            return curation.signals(session, min_days, stale_days)

    def usage(self) -> list[Usage]:
        """How often each active case was found, cited and rated, the most useful first."""
        self._tracker.flush()
        return curation.usage(self._book)

    def feedback(self, case_id: str) -> list[Feedback]:
        """The feedback on a case, the oldest first."""
        return curation.feedback(self._book, case_id)

    def citations(self, case_id: str | None = None, source: str | None = None) -> list[Cited]:
        """Which cases were consulted for which work items, the oldest first."""
        return curation.citations(self._book, case_id, source)

    def compact(self, keep_days: float = 90) -> int:
        """Drop logged retrievals older than `keep_days`, and count them. Signals and routing decisions stay."""
        self._tracker.flush()
        return curation.compact(self._book, keep_days)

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
        """Record how the work on a case went. Repeating a `key` is a retry, or with other content a correction.

        A verdict on an unjudged attempt completes that attempt's outcome, keeping its agent and results.
        """
        given: dict[str, Any] = {"agent": agent, "results": results, "note": note, "key": key, "at": at}
        outcome = Outcome(success=success, **given)
        with self._book.writing() as session:
            slot = session.slot(values.name(case_id, "case_id"))
            outcome = verdicts.completed(outcome, lambda: entries.entries(session, [slot])[0].outcomes)
            session.settings = session.settings.with_results(outcome.results)
            logs.append(session, logs.OUTCOMES, slot, logs.line(outcome), session.now)
            return entries.entries(session, [slot])[0]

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
        """Record whether a case helped with another problem: `context`, or the query of `retrieval`."""
        given: dict[str, Any] = {"context": context, "retrieval": retrieval, "source": source, "note": note}
        feedback = Feedback(helped=helped, **given, key=key, at=None if at is None else times.instant(at, "at"))
        waiting = self._tracker.waiting(feedback.retrieval) if feedback.retrieval else None
        with self._book.writing() as session:
            slot = session.slot(values.name(case_id, "case_id"))
            decisions.rate(session, slot, feedback, waiting)
            return entries.entries(session, [slot])[0]

    def retract(self, case_id: str, key: str) -> Entry:
        """Withdraw the outcome or feedback with this key."""
        with self._book.writing() as session:
            logs.retract(session, case_id := values.name(case_id, "case_id"), values.name(key, "key"))
            return entries.entries(session, [session.slot(case_id)])[0]

    def cite(self, case_ids: Iterable[str] | str, source: str, by: str | None = None) -> int:
        """Record that these cases were consulted for the work item `source`, and give how many were not yet."""
        citation, ids = Citation(source=source, by=by), values.names(case_ids, "A case id")
        with self._book.writing() as session:
            return sum(citations.cite(session, session.slot(case_id), citation) for case_id in ids)

    def retire(self, id: str, reason: str | None = None) -> Entry:
        """Hide a case from queries until it is reinstated."""
        return self._set_status(id, Status(interchange.RETIRED, reason))

    def supersede(self, old: str, new: str, reason: str | None = None) -> Entry:
        """Hide the case `old` in favour of `new`."""
        return self._set_status(old, Status(interchange.SUPERSEDED, reason, values.name(new, "new")))

    def reinstate(self, id: str) -> Entry:
        return self._set_status(id, Status(interchange.ACTIVE))

    def erase(self, id: str | Iterable[str]) -> None:
        """Remove cases for good. Give many ids at once, since a SQLite file is rewritten to leave no trace.

        PostgreSQL may keep the bytes until it reuses the space, and in its write-ahead log, standbys and backups.
        """
        ids = values.names(id, "id")
        self._tracker.flush(wait=None)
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

    def explain(self, id: str) -> Retrieval | Routing:
        """A past retrieval or routing as it was decided, with its cases as they were then."""
        waiting = self._tracker.waiting(id := values.name(id, "id"))
        with self._book.reading() as session:
            if (decision := waiting or decisions.read(session, id)) is None:
                raise NotFoundError(f"{session.label} has no retrieval {shown(id)}. Untracked queries are not kept.")
            shown_then = replace(explaining.retrieval(session, decision), approximate="approximate" in decision.answer)
        return route.restored(decision.answer["routing"], shown_then) if decision.kind == "routing" else shown_then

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
    ) -> tuple[str, list[Match]]:
        with self._view(Need("calibrate"), problem, features, where, as_of, like) as view:
            ending = _APPROXIMATE if view.caveats and max_chars > 4 * len(_APPROXIMATE) else ""
            text, rows, matches = brief.brief(view, max_chars - len(ending))
            self._track(view, "retrieval", rows, matches, track)
            return text + ending, matches

    def _adopt(self, schema: Schema) -> None:
        """Take from a schema what cannot be stored."""
        self._embedders.adopt(schema)
        self._memory.adopt(schema)

    def _set_status(self, case_id: str, status: Status) -> Entry:
        if status.reason is not None:
            values.text(status.reason, "reason")
        with self._book.writing() as session:
            slot = versions.change_status(session, values.name(case_id, "id"), status)
            return entries.entries(session, [slot])[0]

    @contextmanager
    def _view(
        self, need: Need, problem: str | None, features: Named, where: Named, as_of: Time, like: str | None
    ) -> Iterator[View]:
        if problem is not None or like is not None:
            self._memory.catch_up()
        with self._index.view(asking(problem, features, where, as_of, like), need) as view:
            self._memory.rescore(view, need.k)
            yield view

    def _track(self, view: View, kind: str, rows: Array, matches: Sequence[Match], track: bool) -> None:
        if track:
            logged = {"approximate": True} if view.caveats else {}
            self._tracker.add(explaining.decision(view, kind, rows, matches, **logged))

    def _close(self) -> None:
        self._tracker.close()
        self._index.close()


@contextmanager
def _scratch(schema: Schema) -> Iterator[Casebook]:
    """An empty casebook in memory, so that an evaluation cannot see the cases it is scored on."""
    store = SQLiteStore(":memory:", 0)
    book = Casebook("scratch", Book(store, "default", "scratch"))
    try:
        with book._book.writing() as session:
            schemas.declare(session, replace(schema, problem=replace(schema.problem, memory=None)))
        yield book
    finally:
        book._close()
        store.close()
