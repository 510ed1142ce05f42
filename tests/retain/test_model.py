"""The store contract: after any sequence of writes, every query answers as a plain model says.

CASELORE_TEST_SEQUENCES is how many sequences are tried on each store.
"""

import os
from copy import deepcopy
from datetime import UTC, datetime
from itertools import count

import pytest
from casebook_model import Expected, Model, in_order, plain
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import caselore
from caselore import InputError, NotFoundError, snapshots
from caselore.cli import main

SEQUENCES = {"sqlite": 15, "postgres": 5}
WORDS, AGENTS = ["leak", "roof", "door"], ["ann", "bob"]
picks, ids, words = st.integers(0, 4), st.sampled_from("abcde"), st.sampled_from(WORDS)
days = st.sampled_from([datetime(2021, 1, day, tzinfo=UTC) for day in (1, 2)])
features = st.fixed_dictionaries({"rooms": st.integers(0, 3), "trade": st.sampled_from(["wood", "pipe"])})
plans = st.sampled_from([[], [{"action": "quote"}], [{"action": "quote"}, {"action": "fix", "agent": "bob"}]])
contents = st.fixed_dictionaries({"problem": words, "features": features, "plan": plans})
outcomes = st.fixed_dictionaries(
    {
        "key": st.sampled_from("xyz"),
        "at": days,
        "success": st.sampled_from([None, True, False, 0.25]),
        "agent": st.sampled_from(AGENTS),
        "results": st.sampled_from([{}, {"cost": 10}, {"cost": 35}]),
    }
)
ratings = st.fixed_dictionaries(
    {"key": st.sampled_from("xw"), "at": days, "helped": st.sampled_from([True, False, 0.5]), "context": words}
)
batches = st.dictionaries(ids, st.tuples(contents, st.none() | outcomes), min_size=1, max_size=4)
with_cases = precondition(lambda machine: machine.model.cases)


def gist(answer):
    """An answer without what depends on the past: ids, times and revisions. Numbers may differ by rounding."""
    if isinstance(answer, dict):
        return {name: gist(each) for name, each in answer.items() if name not in ("id", "at", "revision", "notes")}
    if isinstance(answer, list):
        return [gist(each) for each in answer]
    return pytest.approx(answer, abs=1e-5, rel=1e-5) if isinstance(answer, float) else answer


class Machine(RuleBasedStateMachine):
    """Two openings of the database take turns, so each has an index that must catch up with the other's writes."""

    def __init__(self, location, tenant):
        super().__init__()
        self.location, self.tenant, self.model = location, tenant, Model()
        self.past, self.decided, self.saved = [], [], None
        self.lores = [caselore.open(location, tenant=tenant) for _ in range(2)]
        self.lores[0].casebook("jobs", self.model.schema)

    @property
    def book(self):
        return self.lores[0].casebook("jobs")

    def teardown(self):
        for lore in self.lores:
            lore.close()

    def known(self, pick):
        id = list(self.model.cases)[pick % len(self.model.cases)]
        return id, self.model.cases[id]

    def stored(self, id, content):
        case = self.model.cases.setdefault(id, Expected(content, self.book.get(id).case.created_at))
        case.revision += case.content != content
        case.content = content
        return case

    @initialize(batch=batches)
    def start(self, batch):
        self.retain_many(batch)

    @rule(id=ids, content=contents)
    def retain(self, id, content):
        assert self.book.retain({"id": id, **content}) == id
        self.stored(id, content)

    @rule(batch=batches)
    def retain_many(self, batch):
        start = datetime.now(UTC)
        records = [
            {"id": id, **content, "outcomes": [outcome | {"key": "filed"}] if outcome else []}
            | {"created_at": start.replace(year=2020, microsecond=(start.microsecond + place) % 10**6)}
            for place, (id, (content, outcome)) in enumerate(batch.items())
        ]
        assert self.book.retain_many(records) == len(batch)
        for record in records:
            case = self.stored(record["id"], batch[record["id"]][0])
            for outcome in record["outcomes"]:
                if outcome != case.arrived:
                    case.outcomes["filed"] = case.arrived = outcome

    @rule(id=ids, content=contents)
    def retain_with_a_bad_record(self, id, content):
        with pytest.raises(InputError):
            self.book.retain_many([{"id": id, **content}, {"features": {"rooms": "many"}}])

    @rule(id=ids, asked=features, word=words, success=st.booleans())
    def attempt(self, id, asked, word, success):
        if id not in self.model.cases:
            with self.book.attempt(word, asked, id=id, agent="ann", track=False) as attempt:
                attempt.finish(success)
            assert not attempt.degraded
            for cited in self.book.citations(source=id):
                assert cited.case_id in self.model.active or id in self.model.cases[cited.case_id].sources
                self.model.cases[cited.case_id].sources.add(id)
            line = {"key": "attempt-1", "success": success, "agent": "ann", "results": {}}
            case = self.stored(id, {"problem": word, "features": asked, "plan": []})
            case.outcomes["attempt-1"] = line | {"at": self.book.get(id).outcomes[0].at}

    @with_cases
    @rule(pick=picks, outcome=outcomes)
    def record_outcome(self, pick, outcome):
        id, case = self.known(pick)
        case.outcomes[outcome["key"]] = outcome
        case.check(self.book.record_outcome(id, **outcome), self.model.prior)

    @with_cases
    @rule(pick=picks, rating=ratings)
    def record_feedback(self, pick, rating):
        id, case = self.known(pick)
        case.feedback[rating["key"]] = rating
        case.check(self.book.record_feedback(id, **rating), self.model.prior)

    @with_cases
    @rule(pick=picks, which=picks)
    def retract(self, pick, which):
        id, case = self.known(pick)
        if keys := [*case.outcomes, *case.feedback]:
            self.book.retract(id, key := keys[which % len(keys)])
            for log in (case.outcomes, case.feedback):
                log.pop(key, None)

    @with_cases
    @rule(pick=picks, source=words)
    def cite(self, pick, source):
        id, case = self.known(pick)
        assert self.book.cite(id, source) == (source not in case.sources)
        case.sources.add(source)

    @with_cases
    @rule(pick=picks, status=st.sampled_from(["active", "retired"]))
    def set_status(self, pick, status):
        id, case = self.known(pick)
        (self.book.reinstate if status == "active" else self.book.retire)(id)
        case.status, case.successor = status, None

    @with_cases
    @rule(pick=picks, other=picks)
    def supersede(self, pick, other):
        (old, case), (new, _) = self.known(pick), self.known(other)
        if self.model.leads_to(new, old):
            with pytest.raises(InputError):
                self.book.supersede(old, new)
        else:
            self.book.supersede(old, new)
            case.status, case.successor = "superseded", new

    @with_cases
    @rule(pick=picks)
    def erase(self, pick):
        id, case = self.known(pick)
        self.book.erase(id)
        self.past, self.decided = [], []
        del self.model.cases[id]
        with pytest.raises(NotFoundError):
            self.book.get(id)
        # Its text goes from the feedback on other cases too, under any of its revisions.
        for other, kept in self.model.cases.items():
            for rating in self.book.feedback(other):
                assert rating.context != case.content["problem"]
                if rating.context is None:
                    kept.feedback[rating.key] = kept.feedback[rating.key] | {"context": None}

    @rule(key=words, value=st.none() | picks)
    def set_state(self, key, value):
        for state in (self.book.state, self.model.state):
            state.pop(key, None) if value is None else state.update({key: value})

    @rule(weight=st.sampled_from([1, 3]), prior=st.sampled_from([0.5, 0.3]))
    def change_schema(self, weight, prior):
        self.model.weight, self.model.prior, self.decided = weight, prior, []
        self.lores[0].casebook("jobs", self.model.schema)

    @rule(rooms=picks, undo=st.booleans())
    def revise(self, rooms, undo):
        changes = self.book.revise([{"action": "retire", "where": {"rooms": rooms}}])
        meant = [id for id, case in self.model.active.items() if case.content["features"]["rooms"] == rooms]
        # A rule leaves alone a case on which it has been overruled.
        assert {each.case_id for each in changes} <= set(meant)
        assert set(meant) <= {each.case_id for each in self.book.changes()}
        if undo:
            self.book.unrevise(changes)
        for each in () if undo else changes:
            self.model.cases[each.case_id].status = "retired"

    @rule()
    def tend(self):
        """None of these may change a case."""
        for job in ("route", "adapt"):
            try:
                self.book.tune(job), self.book.evaluate(job)
            except InputError as error:
                assert "case" in str(error)  # noqa: PT017
            self.book.untune(job)
        self.book.retain_many(self.book.export())
        for case in self.model.cases.values():
            case.arrived = case.outcomes.get("filed", case.arrived)
        assert {signal.case_id for signal in self.book.signals(min_days=0)} <= set(self.model.cases)

    @rule(reopen=st.booleans())
    def take_turns(self, reopen):
        # Flushes this opening's retrievals, for the other to see.
        self.book.usage()
        if reopen:
            self.lores[0].close()
            self.lores[0] = caselore.open(self.location, tenant=self.tenant)
        self.lores.reverse()

    @rule()
    def compact(self):
        self.book.compact(0)
        self.decided = []

    @rule()
    def snapshot_or_restore(self):
        if self.saved is None:
            self.saved = snapshots.create(self.lores[0]).name, deepcopy(self.model)
        else:
            snapshots.restore(self.lores[0], self.saved[0], force=True)
            self.model, self.saved, self.past, self.decided = self.saved[1], None, [], []

    @rule(asked=features, k=st.integers(1, 5), most=st.none() | picks)
    def retrieve(self, asked, k, most):
        found = self.book.retrieve(None, asked, k=k, where=None if most is None else {"rooms": {"lte": most}})
        passing = [id for id, c in self.model.active.items() if most is None or c.content["features"]["rooms"] <= most]
        assert [match.case.id for match in found.matches] == self.model.ranked(asked, passing)[:k]
        for match in found.matches:
            (case := self.model.cases[match.case.id]).check(match, self.model.prior)
            assert match.similarity == pytest.approx(self.model.similarity(asked, case))
            case.found += 1
        self.decided.append(found)

    @with_cases
    @rule(pick=picks, word=words)
    def retrieve_by_text_and_by_example(self, pick, word):
        found = self.book.retrieve(word, min_similarity=0.5, track=False).matches
        assert {m.case.id for m in found} == {id for id, c in self.model.active.items() if c.content["problem"] == word}
        others = self.book.retrieve(like=(id := self.known(pick)[0]), track=False).matches
        assert {match.case.id for match in others} == self.model.active.keys() - {id}

    @precondition(lambda machine: machine.past)
    @rule(pick=st.integers(0, 30), asked=features)
    def retrieve_as_of(self, pick, asked):
        moment, then, existing = self.past[pick % len(self.past)]
        found = self.book.retrieve(None, asked, as_of=moment, where={"id": {"in": existing}}, track=False).matches
        assert {match.case.id for match in found} == then.keys()
        for match in found:
            then[match.case.id].check_version(match)

    @precondition(lambda machine: machine.model.active)
    @rule(word=words, asked=features)
    def decide(self, word, asked):
        """The answers depend on what is in force, and not on how it came to be."""
        calls = {"calibrate": {}, "route": {"candidates": AGENTS}, "adapt": {}}
        with caselore.open(":memory:") as lore:
            (twin := lore.casebook("jobs", self.model.schema)).retain_many(self.model.records())
            for name, options in calls.items():
                ours, theirs = (getattr(book, name)(word, asked, track=False, **options) for book in (self.book, twin))
                assert gist(ours.to_dict()) == gist(theirs.to_dict())
            assert self.book.brief(word, asked, track=False) == twin.brief(word, asked, track=False)

    @rule()
    def read_logs(self):
        for id, case in self.model.cases.items():
            given = [plain(each, ("key", "at", "helped", "context")) for each in self.book.feedback(id)]
            assert given == in_order(case.feedback)
            assert {each.source for each in self.book.citations(id)} == case.sources
        assert {each.case_id: each.retrievals for each in self.book.usage()} == {
            id: case.found for id, case in self.model.active.items()
        }
        for retrieval in self.decided[-3:]:
            assert self.book.explain(retrieval.id) == retrieval
        ordered = [entry.case.features["rooms"] for entry in self.book.scan(order_by="-rooms")]
        assert ordered == sorted(case.content["features"]["rooms"] for case in self.model.cases.values())[::-1]

    @invariant()
    def reads_agree(self):
        book = self.book
        entries = list(book.scan())
        assert [entry.case.id for entry in entries] == list(self.model.cases)
        assert (len(book), dict(book.state)) == (len(entries), self.model.state)
        for entry in entries:
            self.model.cases[entry.case.id].check(entry, self.model.prior)
        self.past.append((datetime.now(UTC), deepcopy(self.model.active), list(self.model.cases)))


def test_any_sequence_of_writes_reads_back_as_the_model_says(engine, location, capsys):
    tenants, sequences = count(), int(os.environ.get("CASELORE_TEST_SEQUENCES", SEQUENCES[engine]))
    machine = seed(1)(lambda: Machine(location, f"tenant{next(tenants)}"))
    run_state_machine_as_test(
        machine, settings=settings(max_examples=sequences, stateful_step_count=40, phases=[Phase.generate])
    )
    assert main(["check", "--db", location]) == 0
    assert "rebuilt" not in capsys.readouterr().out
