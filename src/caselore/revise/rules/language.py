"""The rule language: what a rule may say, the figures that it tests, and how it is read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import takewhile
from operator import itemgetter
from statistics import fmean, median
from typing import Any, NamedTuple

from caselore.cases import filters, limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Number
from caselore.cases.records import Feedback
from caselore.cases.results import Entry
from caselore.cases.schema import Schema
from caselore.files import config
from caselore.retain import entries
from caselore.retain.books import Session

COUNTS = ("outcome_count", "successes", "failures", "failure_streak", "feedback_count", "helpful", "unhelpful")
RATES = ("success_rate", "confidence", "helpful_rate", "usefulness")
_GOOD = 0.5


@dataclass
class Subject:
    """A case as a run sees it. `entry` follows the run's changes before they are written."""

    slot: int
    entry: Entry
    feedback: Sequence[Feedback]

    @property
    def id(self) -> str:
        return str(self.entry.case.id)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        judged = [float(each.success) for each in self.entry.outcomes if each.success is not None]
        rated = [float(each.helped) for each in self.feedback]
        successes, helpful = (sum(value >= _GOOD for value in log) for log in (judged, rated))
        return {
            "outcome_count": len(judged),
            "successes": successes,
            "failures": len(judged) - successes,
            "failure_streak": len(list(takewhile(lambda value: value < _GOOD, reversed(judged)))),
            "success_rate": fmean(judged) if judged else None,
            "confidence": self.entry.confidence,
            "feedback_count": len(rated),
            "helpful": helpful,
            "unhelpful": len(rated) - helpful,
            "helpful_rate": fmean(rated) if rated else None,
            "usefulness": self.entry.usefulness,
        }

    @cached_property
    def seen(self) -> list[str]:
        """A digest of each verdict and result. Notes are left out, since rewording one is no new evidence."""
        told: list[object] = [[each.key, float(each.helped)] for each in self.feedback]
        for each in self.entry.outcomes:
            if each.success is not None or each.results:
                told.append([each.key, None if each.success is None else float(each.success), each.results])
        return [blake2b(validation.token(each).encode(), digest_size=8).hexdigest() for each in told]

    def has_news_since(self, seen: Sequence[str]) -> bool:
        return not set(seen).issuperset(self.seen)


def subjects(session: Session, slots: Sequence[int]) -> list[Subject]:
    feedback = entries.feedback(session, slots)
    found = zip(slots, entries.entries(session, slots), strict=True)
    return [Subject(slot, entry, feedback[slot]) for slot, entry in found]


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
            fields = validation.mapping(each, "it")
            name = validation.name(fields.get("name", f"rule {number}"), "its name")
            label += f" ({quote(name)})" if "name" in fields else ""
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
            raise InputError(f"{quote(key)} does not belong to the action {quote(action)}. Remove it.")
    cases = _selection(fields, session)
    if action == "set":
        return _set_feature(name, cases, fields, session)
    if not cases.when and not cases.where:
        raise InputError('it would hide every case. Add "when", such as {"failures": {"gte": 3}}, or "where".')
    if action == "retire":
        return Retire(name, cases)
    by = validation.mapping(fields.get("by"), '"by"')
    for key in by:
        _among(key, ("when", "where"), 'field of "by" named')
    floor = validation.number(fields.get("min_similarity", _NEAR), "min_similarity", 0, 1)
    return Supersede(name, cases, _selection({"when": _WORKS, **by}, session), floor)


def _set_feature(name: str, cases: Selection, fields: Mapping[str, Any], session: Session) -> SetFeature:
    features = session.settings.schema.features
    feature = _among(fields.get("feature"), features, "feature")
    if not isinstance(features[feature], Number):
        raise InputError(f"feature {quote(feature)} is not a Number, so it cannot hold a result.")
    result = _among(fields.get("result"), session.settings.results, "result")
    return SetFeature(name, cases, feature, result, _among(fields.get("using", "latest"), SUMMARIES, '"using" value'))


def _selection(fields: Mapping[str, Any], session: Session) -> Selection:
    for key in ("when", "where"):
        # What a slip of indentation leaves in YAML. Read as no condition, it would widen the rule.
        if key in fields and fields[key] is None:
            raise InputError(f"{quote(key)} is empty. Put its conditions under it, or remove it.")
    given = validation.mapping(fields.get("when"), '"when"')
    for name in given:
        if name in session.settings.schema.features and name not in _FIGURES.features:
            raise InputError(f'{quote(name)} is a feature, so it goes under "where", not "when".')
        _among(name, _FIGURES.features, "figure")
    when = filters.parse(given, _FIGURES, session.label)
    for each in when:
        for operand in each.operands:
            validation.number(operand, each.field.name, 0, 1 if each.field.name in RATES else float("inf"))
    return Selection(when, filters.parse(fields.get("where"), session.settings.schema, session.label))


def _among(value: Any, known: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in known:
        return value
    problem = f"the {what} is missing." if value is None else f"there is no {what} {quote(value)}."
    raise InputError(f"{problem} {did_you_mean(value, known)}")


_SHAPE = 'expected a list of rules, such as [{"action": "retire", "when": {"failures": {"gte": 3}}}].'


def read_rules(path: str) -> list[Any]:
    """The file's list of rules, which may be under the key "rules". They are checked when they are run."""
    # As much as the state can hold, so that rules which can be read can be stored.
    content, stream = config.load(path, "rules", limits.CASE_BYTES)
    if isinstance(content, dict) and list(content) == ["rules"]:
        content = content["rules"]
    if not isinstance(content, list):
        raise stream.error(_SHAPE)
    return content
