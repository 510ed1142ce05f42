"""The rule engine: works out what rules would change, and then applies it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from caselore.cases import times, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.interchange import ACTIVE, RETIRED, SUPERSEDED, Status
from caselore.cases.query import present_parts, weight_shares
from caselore.cases.schema import Schema
from caselore.retain import cases
from caselore.retain.books import Book, Session, State
from caselore.retain.store import select_in
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Population, column_for
from caselore.revise.rules import changes, language
from caselore.revise.rules.changes import LoggedChange, RuleChange
from caselore.revise.rules.language import SUMMARIES, CaseEvidence, Retire, Rule, SetFeature, Supersede

_PAGE_SIZE = 500  # Cases are read a page at a time, so that only those which a rule may hide stay in memory.


def revise(book: Book, rules: Any, dry_run: bool) -> list[RuleChange]:
    """Apply `rules`, or with None the stored ones, in one transaction, and give the changes."""
    dry_run = validation.boolean(dry_run, "dry_run")
    if rules is None and (rules := State(book).get("rules")) is None:
        raise InputError(f'{book.label} has no stored rules. Give some, or keep them in state["rules"].')
    # One more than the limit is enough to refuse, even if there is no end to them.
    mappings = list(islice(validation.iterable(rules, "The rules"), language.MAX_RULES + 1))
    # Planned outside the write lock, so that writers wait only for the changes themselves.
    with book.reading() as session:
        plan = _ChangePlan(session, language.parse_rules(mappings, session))
    if dry_run or not plan.changes:
        return [planned.change for planned in plan.changes]
    with book.writing() as session:
        if plan.is_stale(session):
            plan = _ChangePlan(session, language.parse_rules(mappings, session))
        return [_apply(session, planned) for planned in plan.changes]


def _apply(session: Session, planned: LoggedChange) -> RuleChange:
    change = replace(planned.change, id=os.urandom(6).hex(), at=times.from_micros(session.now))
    if planned.feature is None:
        status = Status(change.after["status"], change.reason, change.after["superseded_by"])
        cases.change_status(session, change.case_id, status)
    else:
        cases.set_feature(session, planned.slot, planned.feature, change.after[planned.feature])
    changes.append(session, planned._replace(change=change))
    return change


class _ChangePlan:
    """What rules would change, worked out without writing. It runs them to a fixed point, so a second run is idle.

    Attributes:
        changes: The changes, in the order to apply them.
    """

    def __init__(self, session: Session, rules: Sequence[Rule]) -> None:
        self.changes: list[LoggedChange] = []
        self._session = session
        self._seq = session.seq
        self._schema = session.settings.schema
        self._at = times.from_micros(times.now())
        self._set_rules = [rule for rule in rules if isinstance(rule, SetFeature)]
        self._hide_rules = [rule for rule in rules if not isinstance(rule, SetFeature)]
        self._histories: dict[int, list[LoggedChange]] = {}
        self._slots_relied_on: set[int] = set()
        # The cases that a rule may hide, and with a supersede rule all the others too, as possible successors.
        self._cases: list[CaseEvidence] = []

        supersedes = any(isinstance(rule, Supersede) for rule in rules)
        for case in self._active_cases() if rules else ():
            while self._run_set_rules(case):
                pass
            if supersedes or self._is_selected_to_hide(case):
                self._cases.append(case)
        # Hiding a case shifts the word statistics, which can bring another pair over the threshold.
        while sum(map(self._run_hide_rule, self._hide_rules)) and supersedes:
            pass

    def is_stale(self, session: Session) -> bool:
        """Whether the schema, or a case that the plan relies on, has been written since the plan was made."""
        sql = "SELECT slot FROM cases WHERE book = ? AND seq <= ? AND slot IN ({})"
        rows = select_in(session.tx, sql, (session.book, self._seq), sorted(self._slots_relied_on))
        untouched = {slot for (slot,) in rows}
        return untouched != self._slots_relied_on or session.settings.schema != self._schema

    def _active_cases(self) -> Iterator[CaseEvidence]:
        sql = "SELECT slot FROM cases WHERE book = ? AND status = ? ORDER BY slot"
        slots = [slot for (slot,) in self._session.rows(sql, ACTIVE)]
        for start in range(0, len(slots), _PAGE_SIZE):
            yield from language.load_evidence(self._session, slots[start : start + _PAGE_SIZE])

    def _run_set_rules(self, case: CaseEvidence) -> bool:
        """Let the first rule that applies to each feature decide it, and say whether anything changed."""
        count_before = len(self.changes)
        decided = set()
        for rule in self._set_rules:
            outcomes = case.entry.outcomes
            observed = [outcome.results[rule.result] for outcome in outcomes if rule.result in outcome.results]
            if observed and rule.feature not in decided and rule.cases.includes(case):
                decided.add(rule.feature)
                self._set_feature(rule, case, observed)
        return len(self.changes) > count_before

    def _set_feature(self, rule: SetFeature, case: CaseEvidence, observed: list[float]) -> None:
        content, feature = case.entry.case, rule.feature
        old, new = content.features.get(feature), SUMMARIES[rule.using](observed)
        if old == new:
            return
        for change in self._changes_on_same_evidence(case, feature):
            # Another rule's value stays too, or two rules could take turns for ever.
            is_other_rules_value = change.rule != rule.name and change.after[feature] == old
            if change.undone or is_other_rules_value:
                return
        try:
            self._schema.check({feature: new})
        except InputError as error:
            way_out = 'Correct its outcome, or leave it out with "where".'
            raise InputError(f"Rule {quote(rule.name)}, case {quote(case.id)}: {error} {way_out}") from None
        evidence = {"result": rule.result, "using": rule.using, "observations": len(observed)}
        detail = f"the {rule.using} {rule.result} of {len(observed):,} observed is {new:.12g}"
        self._add_change(rule, case, "set", detail, evidence, {feature: old}, {feature: new})
        case.entry = replace(case.entry, case=replace(content, features={**content.features, feature: new}))

    def _run_hide_rule(self, rule: Retire | Supersede) -> int:
        """Plan one rule's retirements or supersessions, and count them."""
        count_before = len(self.changes)
        active = [case for case in self._cases if case.entry.status == ACTIVE]
        # An active case that a rule once hid was brought back by someone, whose decision stands until new evidence.
        due = [case for case in active if rule.cases.includes(case) and not self._changes_on_same_evidence(case, None)]
        if isinstance(rule, Retire):
            for case in due:
                self._hide(rule, case, "" if rule.cases.when else "it passes the filter", {}, None)
        elif due:
            self._supersede(rule, due, active)
        return len(self.changes) - count_before

    def _supersede(self, rule: Supersede, due: list[CaseEvidence], active: list[CaseEvidence]) -> None:
        # A successor is active and stays so, which is why no chain of successors can come back on itself.
        successors = [case for case in active if rule.by.includes(case) and not self._is_selected_to_hide(case)]
        if not successors:
            return
        for case, successor, similarity in self._index.nearest(due, successors, rule.min_similarity):
            figures = rule.by.tested_figures(successor)
            detail = f"{quote(successor.id)} has {_format_figures({'similarity': similarity} | figures)}"
            self._hide(rule, case, detail, {"similarity": similarity, "successor": figures}, successor.id)
            self._slots_relied_on.add(successor.slot)

    @cached_property
    def _index(self) -> "_SuccessorIndex":
        return _SuccessorIndex(self._schema, self._cases)

    def _is_selected_to_hide(self, case: CaseEvidence) -> bool:
        return any(rule.cases.includes(case) for rule in self._hide_rules)

    def _hide(
        self, rule: Rule, case: CaseEvidence, detail: str, evidence: dict[str, Any], successor_id: str | None
    ) -> None:
        action, status = ("retire", RETIRED) if successor_id is None else ("supersede", SUPERSEDED)
        before = {"status": ACTIVE, "superseded_by": None}
        after = {"status": status, "superseded_by": successor_id}
        self._add_change(rule, case, action, detail, evidence, before, after)
        case.entry = replace(case.entry, status=status)

    def _history(self, case: CaseEvidence) -> list[LoggedChange]:
        """The case's logged changes, followed by those planned so far."""
        if case.slot not in self._histories:
            self._histories[case.slot] = changes.of_case(self._session, case.slot)
        return self._histories[case.slot]

    def _changes_on_same_evidence(self, case: CaseEvidence, feature: str | None) -> list[RuleChange]:
        """The changes to this feature, or with None to the status, since which the case has had no new evidence."""
        return [
            logged.change
            for logged in self._history(case)
            if logged.feature == feature and not case.has_new_evidence(logged.digests)
        ]

    def _add_change(
        self,
        rule: Rule,
        case: CaseEvidence,
        action: str,
        detail: str,
        evidence: dict[str, Any],
        before: dict[str, Any],
        after: dict[str, Any],
    ) -> None:
        figures = rule.cases.tested_figures(case)
        grounds = "; ".join(filter(None, [_format_figures(figures), detail]))
        change = RuleChange(
            id=None,
            rule=rule.name,
            case_id=case.id,
            action=action,
            reason=f"{rule.name}: {grounds}",
            evidence=figures | evidence,
            before=before,
            after=after,
            at=self._at,
        )
        planned = LoggedChange(change, case.slot, case.digests)
        self.changes.append(planned)
        self._history(case).append(planned)
        self._slots_relied_on.add(case.slot)


class _SuccessorIndex:
    """An index of the cases as a plan will leave them. The casebook's own sees only what is committed."""

    def __init__(self, schema: Schema, active: Sequence[CaseEvidence]) -> None:
        self._schema = schema
        # In the order that breaks ties in a retrieval: the newer case, then the id.
        self._cases = sorted(active, key=lambda case: case.id)
        self._cases.sort(key=lambda case: case.entry.case.created_at or 0, reverse=True)
        self._population = Population()
        self._columns = {name: column_for(part, self._population) for name, part in schema.parts.items()}
        parts_by_row = [self._parts(case) for case in self._cases]
        for name, column in self._columns.items():
            column.extend([parts.get(name) for parts in parts_by_row])
        self._population.live.extend([True] * len(parts_by_row))

    def nearest(
        self, due: Sequence[CaseEvidence], successors: Sequence[CaseEvidence], min_similarity: float
    ) -> list[tuple[CaseEvidence, CaseEvidence, float]]:
        """Each of `due` for which one of `successors` is similar enough, with the nearest and its similarity."""
        self._population.live.data[:] = [case.entry.status == ACTIVE for case in self._cases]
        self._population.memo.clear()
        is_successor = np.isin([case.slot for case in self._cases], [case.slot for case in successors])
        # Cases with equal parts share one search.
        best_by_parts: dict[bytes, tuple[CaseEvidence, float] | None] = {}
        pairs = []
        for case in due:
            parts = self._parts(case)
            if (key := validation.encode_json(parts)) not in best_by_parts:
                best_by_parts[key] = self._search(parts, is_successor, min_similarity)
            if best := best_by_parts[key]:
                pairs.append((case, *best))
        return pairs

    def _parts(self, case: CaseEvidence) -> dict[str, Any]:
        return present_parts(self._schema, case.entry.case.problem, case.entry.case.features)

    def _search(self, parts: dict[str, Any], mask: Array, min_similarity: float) -> tuple[CaseEvidence, float] | None:
        for name in parts:
            self._schema.usable(name)
        shares = weight_shares(parts, self._schema)
        weighted_scores = [(share, self._columns[name].scores(parts[name])) for name, share in shares.items()]
        rows, similarities = topk.top_k(weighted_scores, len(mask), mask, 1, min_similarity)
        if not len(rows):
            return None
        # The rows are all that tie for first place.
        return self._cases[rows.min()], round(float(similarities.max()), 12)


def _format_figures(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {'unknown' if value is None else round(value, 3)}" for name, value in figures.items())
