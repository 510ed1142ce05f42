"""The store contract: any sequence of writes leaves what a plain dictionary would."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import caselore
from caselore import Number, Schema

picks, keys = st.integers(0, 3), st.sampled_from("xyz")
with_cases = precondition(lambda machine: machine.model)


@dataclass
class Expected:
    rooms: int
    revision: int = 1
    status: str = "active"
    outcomes: dict = field(default_factory=dict)

    def check(self, entry):
        log = sorted(self.outcomes.items(), key=lambda item: item[1][0])
        judged, confidence = [success for _, (_, success) in log if success is not None], 0.5
        for success in judged:
            confidence += 0.2 * (success - confidence)
        assert (entry.case.features["rooms"], entry.revision, entry.status) == (self.rooms, self.revision, self.status)
        assert [(outcome.key, (outcome.at, outcome.success)) for outcome in entry.outcomes] == log
        assert (entry.confidence, entry.outcome_count) == (pytest.approx(confidence), len(judged))


class Machine(RuleBasedStateMachine):
    def __init__(self, location, tenant):
        super().__init__()
        self.location, self.tenant, self.model = location, tenant, {}
        self.open()

    def open(self):
        self.lore = caselore.open(self.location, tenant=self.tenant)
        self.book = self.lore.casebook("jobs", Schema({"rooms": Number(scale=2)}))

    def teardown(self):
        self.lore.close()

    def known(self, pick):
        return list(self.model)[pick % len(self.model)]

    @rule(case_id=st.sampled_from("abcd"), rooms=st.integers(0, 3))
    def retain(self, case_id, rooms):
        self.book.retain({"id": case_id, "features": {"rooms": rooms}})
        expected = self.model.setdefault(case_id, Expected(rooms))
        expected.revision += expected.rooms != rooms
        expected.rooms = rooms

    @with_cases
    @rule(pick=picks, key=keys, success=st.sampled_from([None, True, False, 0.25]), day=st.integers(1, 2))
    def record(self, pick, key, success, day):
        at = datetime(2021, 1, day, tzinfo=UTC)
        self.book.record_outcome(self.known(pick), success, key=key, at=at)
        self.model[self.known(pick)].outcomes[key] = (at, success)

    @with_cases
    @rule(pick=picks)
    def retract(self, pick):
        outcomes = self.model[self.known(pick)].outcomes
        for key in list(outcomes)[:1]:
            self.book.retract(self.known(pick), key)
            del outcomes[key]

    @with_cases
    @rule(pick=picks, status=st.sampled_from(["active", "retired"]))
    def set_status(self, pick, status):
        (self.book.reinstate if status == "active" else self.book.retire)(self.known(pick))
        self.model[self.known(pick)].status = status

    @with_cases
    @rule(pick=picks)
    def erase(self, pick):
        self.book.erase(self.known(pick))
        del self.model[self.known(pick)]

    @rule()
    def reopen(self):
        self.lore.close()
        self.open()

    @rule()
    def import_own_export(self):
        self.book.retain_many(self.book.export())

    @rule(past=st.booleans())
    def retrieve(self, past):
        retrieval = self.book.retrieve(features={"rooms": 0}, as_of=datetime.now(UTC) if past else None)
        active = [case_id for case_id in reversed(self.model) if self.model[case_id].status == "active"]
        assert [match.case.id for match in retrieval.matches] == sorted(active, key=lambda id: self.model[id].rooms)
        for match in retrieval.matches:
            self.model[match.case.id].check(match)
        assert self.book.explain(retrieval.id) == replace(retrieval, notes=())

    @invariant()
    def reads_agree(self):
        assert [entry.case.id for entry in self.book.scan()] == list(self.model)
        assert len(self.book) == len(self.model)
        for case_id, expected in self.model.items():
            expected.check(self.book.get(case_id))


def test_any_sequence_of_writes_reads_back_as_the_model_says(location):
    tenants = count()
    machine = seed(1)(lambda: Machine(location, f"tenant{next(tenants)}"))
    run_state_machine_as_test(machine, settings=settings(max_examples=25, stateful_step_count=40))
