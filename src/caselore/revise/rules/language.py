"""Rules as mappings, and what they mean once checked against a casebook."""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from statistics import fmean, median
from typing import Any, NamedTuple

from caselore.cases import filters, values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.features import Number
from caselore.cases.schema import Schema
from caselore.retain.books import Session
from caselore.revise.rules.evidence import COUNTS, RATES, Subject

MOST_RULES = 100
SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {"latest": itemgetter(-1), "mean": fmean, "median": median}
_SHARED = ("name", "action", "when", "where")
_OWN = {"retire": (), "supersede": ("min_similarity", "by"), "set": ("feature", "result", "using")}
_FIGURES = Schema(dict.fromkeys((*COUNTS, *RATES), Number()))
_WORKS = {"success_rate": {"gt": 0.5}}
_NEAR = 0.9


class Selection(NamedTuple):
    """The cases whose figures pass `when`, and which pass the filter `where`."""

    when: tuple[filters.Condition, ...]
    where: tuple[filters.Condition, ...]

    def holds(self, subject: Subject) -> bool:
        return all(each.holds(subject.figures[each.field.name]) for each in self.when) and all(
            each.holds(each.field.of(subject.entry)) for each in self.where
        )

    def evidence(self, subject: Subject) -> dict[str, Any]:
        return {each.field.name: subject.figures[each.field.name] for each in self.when}


class Retire(NamedTuple):
    name: str
    cases: Selection


class Supersede(NamedTuple):
    name: str
    cases: Selection
    by: Selection
    min_similarity: float


class SetFeature(NamedTuple):
    name: str
    cases: Selection
    feature: str
    result: str
    using: str


Rule = Retire | Supersede | SetFeature


def parse(given: Sequence[Any], session: Session) -> list[Rule]:
    if len(given) > MOST_RULES:
        raise InputError(f"There are more than {MOST_RULES} rules, which is the limit.")
    rules: dict[str, Rule] = {}
    for number, each in enumerate(given, 1):
        label = f"Rule {number}"
        try:
            fields = values.mapping(each, "it")
            name = values.name(fields.get("name", f"rule {number}"), "its name")
            label += f" ({shown(name)})" if "name" in fields else ""
            if name in rules:
                raise InputError("an earlier rule has this name. Give each its own.")
            rules[name] = _rule(name, fields, session)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
    return list(rules.values())


def _rule(name: str, fields: Mapping[str, Any], session: Session) -> Rule:
    for key in fields:
        _among(key, [*_SHARED, *(own for each in _OWN.values() for own in each)], "field")
    action = _among(fields.get("action"), _OWN, "action")
    for key in fields:
        if key not in (*_SHARED, *_OWN[action]):
            raise InputError(f"{shown(key)} does not belong to the action {shown(action)}. Remove it.")
    cases = _selection(fields, session)
    if action == "set":
        return _set_feature(name, cases, fields, session)
    if not cases.when and not cases.where:
        raise InputError('it would hide every case. Add "when", such as {"failures": {"gte": 3}}, or "where".')
    if action == "retire":
        return Retire(name, cases)
    by = values.mapping(fields.get("by"), '"by"')
    for key in by:
        _among(key, ("when", "where"), 'field of "by" named')
    floor = values.number(fields.get("min_similarity", _NEAR), "min_similarity", 0, 1)
    return Supersede(name, cases, _selection({"when": _WORKS, **by}, session), floor)


def _set_feature(name: str, cases: Selection, fields: Mapping[str, Any], session: Session) -> SetFeature:
    features = session.settings.schema.features
    feature = _among(fields.get("feature"), features, "feature")
    if not isinstance(features[feature], Number):
        raise InputError(f"feature {shown(feature)} is not a Number, so it cannot hold a result.")
    result = _among(fields.get("result"), session.settings.results, "result")
    return SetFeature(name, cases, feature, result, _among(fields.get("using", "latest"), SUMMARIES, '"using" value'))


def _selection(fields: Mapping[str, Any], session: Session) -> Selection:
    for key in ("when", "where"):
        # What a slip of indentation leaves in YAML. Read as no condition, it would widen the rule.
        if key in fields and fields[key] is None:
            raise InputError(f"{shown(key)} is empty. Put its conditions under it, or remove it.")
    given = values.mapping(fields.get("when"), '"when"')
    for name in given:
        if name in session.settings.schema.features and name not in _FIGURES.features:
            raise InputError(f'{shown(name)} is a feature, so it goes under "where", not "when".')
        _among(name, _FIGURES.features, "figure")
    when = filters.parse(given, _FIGURES, session.label)
    for each in when:
        for operand in each.operands:
            values.number(operand, each.field.name, 0, 1 if each.field.name in RATES else float("inf"))
    return Selection(when, filters.parse(fields.get("where"), session.settings.schema, session.label))


def _among(value: Any, known: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in known:
        return value
    problem = f"the {what} is missing." if value is None else f"there is no {what} {shown(value)}."
    raise InputError(f"{problem} {suggestion(value, known)}")
