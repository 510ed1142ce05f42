"""The rule language: what a rule may say, the figures that it tests, and how it is read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import chain, takewhile
from math import inf
from operator import itemgetter
from statistics import fmean, median
from typing import Any, NamedTuple

from caselore.cases import filters, limits, validation
from caselore.cases.errors import InputError, Message, did_you_mean, quote
from caselore.cases.features import Number
from caselore.cases.records import PASS_MARK, Feedback
from caselore.cases.results import Entry
from caselore.cases.schema import Schema
from caselore.retain import lookup
from caselore.retain.books import Session

MAX_RULES = 100
# What a "set" rule's `using` may be: how a case's observed results become one value.
SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {"latest": itemgetter(-1), "mean": fmean, "median": median}

_COMMON_FIELDS = ("name", "action", "when", "where")
_FIELDS_BY_ACTION = {"retire": (), "supersede": ("min_similarity", "by"), "set": ("feature", "result", "using")}
_DEFAULT_SUCCESSOR_WHEN = {"success_rate": {"gt": 0.5}}
_DEFAULT_MIN_SIMILARITY = 0.9

# The figures that `when` may test. They are declared as a schema so that `when` has the operators of `where`.
_COUNTS = ("outcome_count", "successes", "failures", "failure_streak", "feedback_count", "helpful", "unhelpful")
_RATES = ("success_rate", "confidence", "helpful_rate", "usefulness")
_FIGURES = Schema(dict.fromkeys((*_COUNTS, *_RATES), Number()))


@dataclass
class CaseEvidence:
    """A case with its logs, as rules see it. The engine updates `entry` as it plans changes, before any is written."""

    slot: int
    entry: Entry
    feedback: Sequence[Feedback]

    @property
    def id(self) -> str:
        return str(self.entry.case.id)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """The value of each figure that `when` may test."""
        verdicts = [float(outcome.success) for outcome in self.entry.outcomes if outcome.success is not None]
        ratings = [float(feedback.helped) for feedback in self.feedback]
        successes = sum(verdict >= PASS_MARK for verdict in verdicts)
        helpful = sum(rating >= PASS_MARK for rating in ratings)
        latest_failures = takewhile(lambda verdict: verdict < PASS_MARK, reversed(verdicts))
        return {
            "outcome_count": len(verdicts),
            "successes": successes,
            "failures": len(verdicts) - successes,
            "failure_streak": len(list(latest_failures)),
            "success_rate": fmean(verdicts) if verdicts else None,
            "confidence": self.entry.confidence,
            "feedback_count": len(ratings),
            "helpful": helpful,
            "unhelpful": len(ratings) - helpful,
            "helpful_rate": fmean(ratings) if ratings else None,
            "usefulness": self.entry.usefulness,
        }

    @cached_property
    def digests(self) -> list[str]:
        """A digest of each rating, verdict and result. Notes are left out, since rewording one is no new evidence.

        The log of changes stores these, so what goes into them is part of the stored format.
        """
        reports: list[object] = [[feedback.key, float(feedback.helped)] for feedback in self.feedback]
        for outcome in self.entry.outcomes:
            if outcome.success is not None or outcome.results:
                verdict = None if outcome.success is None else float(outcome.success)
                reports.append([outcome.key, verdict, outcome.results])
        return [blake2b(validation.token(report).encode(), digest_size=8).hexdigest() for report in reports]

    def has_new_evidence(self, earlier_digests: Sequence[str]) -> bool:
        return not set(earlier_digests).issuperset(self.digests)


def load_evidence(session: Session, slots: Sequence[int]) -> list[CaseEvidence]:
    feedback = lookup.feedback(session, slots)
    loaded = zip(slots, lookup.entries(session, slots), strict=True)
    return [CaseEvidence(slot, entry, feedback[slot]) for slot, entry in loaded]


class Selection(NamedTuple):
    """The cases whose figures pass `when`, and which pass the filter `where`."""

    when: tuple[filters.Condition, ...]
    where: tuple[filters.Condition, ...]

    def includes(self, case: CaseEvidence) -> bool:
        if not all(condition.holds(case.figures[condition.field.name]) for condition in self.when):
            return False
        return all(condition.holds(condition.field.of(case.entry)) for condition in self.where)

    def tested_figures(self, case: CaseEvidence) -> dict[str, Any]:
        return {condition.field.name: case.figures[condition.field.name] for condition in self.when}


class Retire(NamedTuple):
    """Hide the selected cases."""

    name: str
    cases: Selection


class Supersede(NamedTuple):
    """Hide each selected case in favour of the most similar case that `by` selects."""

    name: str
    cases: Selection
    by: Selection
    min_similarity: float


class SetFeature(NamedTuple):
    """Set a feature of the selected cases from a result that their outcomes reported."""

    name: str
    cases: Selection
    feature: str
    result: str
    using: str


Rule = Retire | Supersede | SetFeature


def read_rules(path: str) -> list[Any]:
    """The list of rules in a YAML or JSON file, bare or under the key "rules". They are checked when they are run."""
    # Imported here, so that `import caselore` does not load the file readers.
    from caselore.files import config

    # As much as the state can hold, so that rules which can be read can be stored.
    content, stream = config.load(path, "rules", limits.CASE_BYTES)
    if isinstance(content, dict) and list(content) == ["rules"]:
        content = content["rules"]
    if not isinstance(content, list):
        raise stream.error(
            'expected a list of rules, such as [{"action": "retire", "when": {"failures": {"gte": 3}}}].'
        )
    return content


def parse_rules(mappings: Sequence[Any], session: Session) -> list[Rule]:
    """Check rules, given as mappings, against the casebook's schema and results."""
    if len(mappings) > MAX_RULES:
        raise InputError(f"There are more than {MAX_RULES} rules, which is the limit.")
    rules: dict[str, Rule] = {}
    for number, mapping in enumerate(mappings, 1):
        label = f"Rule {number}"
        try:
            fields = validation.mapping(mapping, "it")
            name = validation.name(fields.get("name", f"rule {number}"), "its name")
            label += f" ({quote(name)})" if "name" in fields else ""
            if name in rules:
                raise InputError("an earlier rule has this name. Give each its own.")
            rules[name] = _parse_rule(name, fields, session)
        except InputError as error:
            raise InputError(Message(f"{label}: ", error)) from None
    return list(rules.values())


def _parse_rule(name: str, fields: Mapping[str, Any], session: Session) -> Rule:
    for key in fields:
        _one_of(key, [*_COMMON_FIELDS, *chain(*_FIELDS_BY_ACTION.values())], "field")
    action = _one_of(fields.get("action"), _FIELDS_BY_ACTION, "action")
    for key in fields:
        if key not in (*_COMMON_FIELDS, *_FIELDS_BY_ACTION[action]):
            raise InputError(f"{quote(key)} does not belong to the action {quote(action)}. Remove it.")
    cases = _parse_selection(fields, session)
    if action == "set":
        return _parse_set(name, cases, fields, session)
    if not cases.when and not cases.where:
        raise InputError('it would hide every case. Add "when", such as {"failures": {"gte": 3}}, or "where".')
    return Retire(name, cases) if action == "retire" else _parse_supersede(name, cases, fields, session)


def _parse_supersede(name: str, cases: Selection, fields: Mapping[str, Any], session: Session) -> Supersede:
    by = validation.mapping(fields.get("by"), '"by"')
    for key in by:
        _one_of(key, ("when", "where"), 'field of "by" named')
    min_similarity = validation.number(fields.get("min_similarity", _DEFAULT_MIN_SIMILARITY), "min_similarity", 0, 1)
    successors = _parse_selection({"when": _DEFAULT_SUCCESSOR_WHEN, **by}, session)
    return Supersede(name, cases, successors, min_similarity)


def _parse_set(name: str, cases: Selection, fields: Mapping[str, Any], session: Session) -> SetFeature:
    features = session.settings.schema.features
    feature = _one_of(fields.get("feature"), features, "feature")
    if not features[feature].traits.numeric:
        raise InputError(f"feature {quote(feature)} is not a Number, so it cannot hold a result.")
    result = _one_of(fields.get("result"), session.settings.results, "result")
    using = _one_of(fields.get("using", "latest"), SUMMARIES, '"using" value')
    return SetFeature(name, cases, feature, result, using)


def _parse_selection(fields: Mapping[str, Any], session: Session) -> Selection:
    for key in ("when", "where"):
        # What a slip of indentation leaves in YAML. Read as no condition, it would widen the rule.
        if key in fields and fields[key] is None:
            raise InputError(f"{quote(key)} is empty. Put its conditions under it, or remove it.")
    tests = validation.mapping(fields.get("when"), '"when"')
    for name in tests:
        if name in session.settings.schema.features and name not in _FIGURES.features:
            raise InputError(f'{quote(name)} is a feature, so it goes under "where", not "when".')
        _one_of(name, _FIGURES.features, "figure")
    when = filters.parse(tests, _FIGURES, session.label)
    for condition in when:
        figure = condition.field.name
        for operand in condition.operands:
            validation.number(operand, figure, 0, 1 if figure in _RATES else inf)
    return Selection(when, filters.parse(fields.get("where"), session.settings.schema, session.label))


def _one_of(value: Any, known: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in known:
        return value
    problem = f"the {what} is missing." if value is None else f"there is no {what} {quote(value)}."
    raise InputError(f"{problem} {did_you_mean(value, known)}")
