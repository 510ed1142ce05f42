"""The rule engine: works out what rules would change, and then applies it.

Finding a case's near-duplicate among the cases as a run will leave them.

The casebook's own index cannot serve, since it sees only what is committed.
"""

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
from caselore.cases.times import from_micros
from caselore.retain import cases
from caselore.retain.books import Book, Session
from caselore.retain.state import State
from caselore.retain.store import select_in
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Population, column_for
from caselore.revise.rules import changes, language
from caselore.revise.rules.changes import Logged, RuleChange
from caselore.revise.rules.language import SUMMARIES, Retire, Rule, SetFeature, Subject, Supersede, subjects


class Twins:
    def __init__(self, schema: Schema, active: Sequence[Subject]) -> None:
        self._schema = schema
        # In the order that breaks ties in a retrieval: the newer case, then the id.
        self._subjects = sorted(active, key=lambda each: each.id)
        self._subjects.sort(key=lambda each: each.entry.case.created_at or 0, reverse=True)
        self._population = Population()
        self._columns = {name: column_for(part, self._population) for name, part in schema.parts.items()}
        parts = [self._parts(each) for each in self._subjects]
        for name, column in self._columns.items():
            column.extend([each.get(name) for each in parts])
        self._population.live.extend([True] * len(parts))

    def nearest(
        self, askers: Sequence[Subject], heirs: Sequence[Subject], floor: float
    ) -> list[tuple[Subject, Subject, float]]:
        """Each of `askers` that has one of `heirs` as similar as `floor`, with the nearest and its similarity."""
        self._population.live.data[:] = [each.entry.status == ACTIVE for each in self._subjects]
        self._population.memo.clear()
        among = np.isin([each.slot for each in self._subjects], [each.slot for each in heirs])
        known: dict[bytes, tuple[Subject, float] | None] = {}
        found = []
        for asker in askers:
            parts = self._parts(asker)
            if (key := validation.encode_json(parts)) not in known:
                known[key] = self._best(parts, among, floor)
            if best := known[key]:
                found.append((asker, *best))
        return found

    def _parts(self, subject: Subject) -> dict[str, Any]:
        return present_parts(self._schema, subject.entry.case.problem, subject.entry.case.features)

    def _best(self, parts: dict[str, Any], among: Array, floor: float) -> tuple[Subject, float] | None:
        for name in parts:
            self._schema.usable(name)
        weighted = [
            (share, self._columns[name].scores(parts[name]))
            for name, share in weight_shares(parts, self._schema).items()
        ]
        rows, similarities = topk.top_k(weighted, len(among), among, 1, floor)
        return (self._subjects[rows.min()], round(float(similarities.max()), 12)) if len(rows) else None


_PAGE = 500


class Run:
    """`changes` are in the order to apply them. `relied_on` are the slots of the cases that they depend on."""

    def __init__(self, session: Session, rules: Sequence[Rule]) -> None:
        self.changes: list[Logged] = []
        self.relied_on: set[int] = set()
        self.seq, self.schema = session.seq, session.settings.schema
        self._session, self._at = session, times.from_micros(times.now())
        self._histories: dict[int, list[Logged]] = {}
        self._setters = [rule for rule in rules if isinstance(rule, SetFeature)]
        self._hiders = [rule for rule in rules if not isinstance(rule, SetFeature)]
        self._kept: list[Subject] = []
        compares = any(isinstance(rule, Supersede) for rule in rules)
        for subject in self._active() if rules else ():
            while self._set_features(subject):
                pass
            if compares or self._is_condemned(subject):
                self._kept.append(subject)
        # Hiding a case shifts the word statistics, which can bring another pair over the threshold.
        while sum(map(self._hide_by, self._hiders)) and compares:
            pass

    def _active(self) -> Iterator[Subject]:
        sql = "SELECT slot FROM cases WHERE book = ? AND status = ? ORDER BY slot"
        slots = [slot for (slot,) in self._session.rows(sql, ACTIVE)]
        for start in range(0, len(slots), _PAGE):
            yield from subjects(self._session, slots[start : start + _PAGE])

    def _set_features(self, subject: Subject) -> bool:
        claimed, count = set(), len(self.changes)
        for rule in self._setters:
            observed = [each.results[rule.result] for each in subject.entry.outcomes if rule.result in each.results]
            if observed and rule.feature not in claimed and rule.cases.holds(subject):
                claimed.add(rule.feature)
                self._set(rule, subject, observed)
        return len(self.changes) > count

    def _set(self, rule: SetFeature, subject: Subject, observed: list[float]) -> None:
        case, name, value = subject.entry.case, rule.feature, SUMMARIES[rule.using](observed)
        if (old := case.features.get(name)) == value:
            return
        for each in self._without_news(subject, name):
            # Another rule's value stays too, or two rules could take turns for ever.
            if each.change.undone or (each.change.rule != rule.name and each.change.after[name] == old):
                return
        try:
            self.schema.check({name: value})
        except InputError as error:
            way_out = 'Correct its outcome, or leave it out with "where".'
            raise InputError(f"Rule {quote(rule.name)}, case {quote(subject.id)}: {error} {way_out}") from None
        evidence = {"result": rule.result, "using": rule.using, "observations": len(observed)}
        said = f"the {rule.using} {rule.result} of {len(observed):,} observed is {value:.12g}"
        self._note(rule, subject, "set", said, evidence, {name: old}, {name: value})
        subject.entry = replace(subject.entry, case=replace(case, features={**case.features, name: value}))

    def _hide_by(self, rule: Retire | Supersede) -> int:
        count, active = len(self.changes), [each for each in self._kept if each.entry.status == ACTIVE]
        # An active case that was hidden before has been brought back by someone, whose word stands.
        due = [each for each in active if rule.cases.holds(each) and not self._without_news(each, None)]
        if isinstance(rule, Retire):
            for subject in due:
                self._hide(rule, subject, "" if rule.cases.when else "it passes the filter", {}, None)
        # An heir is active and stays so, which is why no chain of successors can come back on itself.
        elif due and (heirs := [each for each in active if rule.by.holds(each) and not self._is_condemned(each)]):
            for subject, heir, similarity in self._twins.nearest(due, heirs, rule.min_similarity):
                figures = rule.by.evidence(heir)
                said = _stated({"similarity": similarity} | figures)
                evidence = {"similarity": similarity, "successor": figures}
                self._hide(rule, subject, f"{quote(heir.id)} has {said}", evidence, heir.id)
                self.relied_on.add(heir.slot)
        return len(self.changes) - count

    @cached_property
    def _twins(self) -> Twins:
        return Twins(self.schema, self._kept)

    def _is_condemned(self, subject: Subject) -> bool:
        return any(rule.cases.holds(subject) for rule in self._hiders)

    def _hide(self, rule: Rule, subject: Subject, said: str, evidence: dict[str, Any], heir: str | None) -> None:
        action, status = ("retire", RETIRED) if heir is None else ("supersede", SUPERSEDED)
        before, after = {"status": ACTIVE, "superseded_by": None}, {"status": status, "superseded_by": heir}
        self._note(rule, subject, action, said, evidence, before, after)
        subject.entry = replace(subject.entry, status=status)

    def _history(self, subject: Subject) -> list[Logged]:
        if subject.slot not in self._histories:
            self._histories[subject.slot] = changes.of_case(self._session, subject.slot)
        return self._histories[subject.slot]

    def _without_news(self, subject: Subject, feature: str | None) -> list[Logged]:
        """The changes to this feature, or with None to the status, since which there has been no new evidence."""
        history = self._history(subject)
        return [each for each in history if each.feature == feature and not subject.has_news_since(each.seen)]

    def _note(
        self,
        rule: Rule,
        subject: Subject,
        action: str,
        said: str,
        evidence: dict[str, Any],
        before: dict[str, Any],
        after: dict[str, Any],
    ) -> None:
        figures = rule.cases.evidence(subject)
        change = RuleChange(
            id=None,
            rule=rule.name,
            case_id=subject.id,
            action=action,
            reason=f"{rule.name}: {'; '.join(filter(None, [_stated(figures), said]))}",
            evidence=figures | evidence,
            before=before,
            after=after,
            at=self._at,
        )
        self.changes.append(Logged(change, subject.slot, subject.seen))
        self._history(subject).append(self.changes[-1])
        self.relied_on.add(subject.slot)


def _stated(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {round(value, 3) if value is not None else 'unknown'}" for name, value in figures.items())


def revise(stored: Book, rules: Any, dry_run: bool) -> list[RuleChange]:
    dry_run = validation.boolean(dry_run, "dry_run")
    if rules is None and (rules := State(stored).get("rules")) is None:
        raise InputError(
            f'{stored.label} has no stored rules. Give some, or keep them in state["rules"], '
            "as caselore revise RULES --store does."
        )
    given = list(islice(validation.iterable(rules, "The rules"), language.MOST_RULES + 1))
    # Planned outside the write lock, so that writers wait only for the changes themselves.
    with stored.reading() as session:
        run = Run(session, language.parse(given, session))
    if dry_run or not run.changes:
        return [each.change for each in run.changes]
    with stored.writing() as session:
        if _is_stale(run, session):
            run = Run(session, language.parse(given, session))
        return [_apply(session, each) for each in run.changes]


def _is_stale(run: Run, session: Session) -> bool:
    sql = "SELECT slot FROM cases WHERE book = ? AND seq <= ? AND slot IN ({})"
    untouched = {slot for (slot,) in select_in(session.tx, sql, (session.book, run.seq), sorted(run.relied_on))}
    return untouched != run.relied_on or session.settings.schema != run.schema


def _apply(session: Session, planned: Logged) -> RuleChange:
    change = replace(planned.change, id=os.urandom(6).hex(), at=from_micros(session.now))
    if planned.feature is None:
        status = Status(change.after["status"], change.reason, change.after["superseded_by"])
        cases.change_status(session, change.case_id, status)
    else:
        cases.set_feature(session, planned.slot, planned.feature, change.after[planned.feature])
    changes.append(session, planned._replace(change=change))
    return change
