"""Working out what rules would change, without writing. It goes on until they would change nothing more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from caselore.cases import times
from caselore.cases.errors import InputError, shown
from caselore.cases.interchange import ACTIVE, RETIRED, SUPERSEDED
from caselore.retain.books import Session
from caselore.revise.rules import log
from caselore.revise.rules.evidence import Subject, subjects
from caselore.revise.rules.language import SUMMARIES, Retire, Rule, SetFeature, Supersede
from caselore.revise.rules.log import Logged, RuleChange
from caselore.revise.rules.twins import Twins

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
            raise InputError(f"Rule {shown(rule.name)}, case {shown(subject.id)}: {error} {way_out}") from None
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
                self._hide(rule, subject, f"{shown(heir.id)} has {said}", evidence, heir.id)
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
            self._histories[subject.slot] = log.of_case(self._session, subject.slot)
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
