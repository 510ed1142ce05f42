"""Target leakage: features that predict a job's answer so well that they were probably filled in from it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.features import Feature
from caselore.cases.literals import fold
from caselore.cases.schema import Schema
from caselore.cases.times import DAY, to_micros
from caselore.cases.validation import token
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import sample_positions
from caselore.reuse.holdout import PastCase
from caselore.reuse.jobs import Job
from caselore.reuse.neighbours import group_means
from caselore.reuse.notes import MAX_LISTED

# Fewer cases can agree by chance, and more would add nothing.
_MIN_CASES, MAX_CASES = 20, 2000
# Honest features, such as a size or a person's own estimate, seldom explain this share of the variance in ranks.
_MIN_EXPLAINED = 0.85
# A feature that only some cases have must explain more, since it is judged on fewer.
_MIN_EXPLAINED_IN_PART = 0.95
# Honest features seldom avoid this share of the mistakes that always giving the commonest label would make.
_MIN_AVOIDED = 0.9
# A text gives a label away if it has it in this share of the cases. A shorter label would be found in any text.
_MIN_QUOTED, _MIN_LABEL_CHARS = 0.9, 3
# A number is cut into at most this many bins, each with at least this many cases.
_MAX_BINS, _MIN_BIN_CASES = 20, 5
# A formula is suspect when it gives the result, to within this relative error, on this share of the cases.
_TOLERANCE, _MIN_EXACT_SHARE = 1e-3, 0.5
# Pairs are tried among this many features, on this many cases, since their count grows with the square.
_MAX_PAIRED, _MAX_PAIRED_CASES = 40, 300
_ADVICE = (
    "If it is known beforehand, it is just a strong predictor. If it is known only afterwards, it is a leak that makes "
    "the scores too good: make it a result, or give it weight 0."
)


def leak_notes(history: Sequence[PastCase], schema: Schema, job: Job) -> list[str]:
    """A note for each feature, or pair of them, that gives away what the job predicts."""
    sample = [history[position] for position in sample_positions(len(history), MAX_CASES)]
    targets = [job.targets(past) for past in sample]
    features = {name: feature for name, feature in schema.features.items() if feature.weight and name != job.result}
    findings: dict[str, str] = {}
    for target in dict.fromkeys(name for case_targets in targets for name in case_targets):
        known = [(past, values[target]) for past, values in zip(sample, targets, strict=True) if target in values]
        cases, answers = zip(*known, strict=True)
        if len(cases) >= _MIN_CASES and len(set(answers)) > 1:
            find_leaks = _label_leaks if isinstance(answers[0], str) else _amount_leaks
            for suspect, finding in find_leaks(_Table(cases, features), target, answers):
                findings.setdefault(suspect, f"Is this known beforehand, or a leak? {suspect} {finding}.")
    return [*list(findings.values())[:MAX_LISTED], _ADVICE] if findings else []


class _Table:
    """Some cases' features as columns, by quoted name.

    Attributes:
        numbers: The amounts, with NaN where a case has none.
        days: The dates, and when each case arose, as days since 1970.
        labels: The values of every feature as text, with "" where a case has none.
    """

    def __init__(self, cases: Sequence[PastCase], features: Mapping[str, Feature]) -> None:
        self.numbers: dict[str, Array] = {}
        self.days = {"created_at": np.array([to_micros(past.created_at) / DAY for past in cases])}
        self.labels: dict[str, list[str]] = {}
        rows = [past.query_features for past in cases]
        for name, feature in features.items():
            traits, values = feature.traits, [row.get(name) for row in rows]
            if (traits.long and not traits.text) or values.count(None) == len(values):
                continue
            self.labels[quote(name)] = ["" if value is None else token(value) for value in values]
            if traits.ordered and not traits.labels:
                numbers = [np.nan if value is None else feature.as_number(value) for value in values]
                (self.numbers if traits.numeric else self.days)[quote(name)] = np.array(numbers)

    def groupings(self, name: str) -> list[Array]:
        """The ways to group the cases by one feature: by equal values and, for a number, into bins."""
        return [_codes(self.labels[name]), *([_bins(self.numbers[name])] if name in self.numbers else [])]


def _amount_leaks(table: _Table, target: str, answers: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Each suspect, with what it does to an amount."""
    amounts = np.array(answers, float)
    ranks, others = _ranks(amounts), dict(table.numbers)
    for name in table.labels:
        if name in others and (share := _exact_share(others[name], amounts)) >= _MIN_EXACT_SHARE:
            del others[name]
            yield name, f"equals {target} in {share:.0%} of the cases"
        elif (explained := max(_explained(groups, ranks) for groups in table.groupings(name))) >= _MIN_EXPLAINED:
            yield name, f"alone explains {explained:.0%} of how {target} ranks the cases"
        elif name in others and (explained := _explained_where_known(others[name], amounts)) >= _MIN_EXPLAINED_IN_PART:
            yield name, f"explains {explained:.0%} of how {target} ranks the cases that have it"
    for formula, share in _formulas(others, amounts):
        yield formula, f"equals {target} in {share:.0%} of the cases"
    # The unit of a duration is unknown, and it is often rounded or in working hours, so ranks are compared.
    for (start, starts), (end, ends) in combinations(list(table.days.items())[:_MAX_PAIRED], 2):
        explained = _explained(_bins(np.abs(ends - starts)), ranks)
        # An amount that only grows with time follows the distance from any fixed date.
        if explained >= _MIN_EXPLAINED > _explained(_bins(starts), ranks):
            yield f"the time between {start} and {end}", f"explains {explained:.0%} of how {target} ranks the cases"


def _label_leaks(table: _Table, target: str, answers: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Each suspect, with what it does to a label."""
    labels = _codes(answers)
    # A constant would match the commonest label, so only the cases with another one count.
    commonest = Counter(answers).most_common(1)[0][0]
    rarer = [position for position, answer in enumerate(answers) if answer != commonest]
    if len(rarer) < _MIN_CASES / 2:
        return
    for name, values in table.labels.items():
        equal = np.array([value == answer for value, answer in zip(values, answers, strict=True)])
        mistakes = min(_majority_mistakes(groups, labels) for groups in table.groupings(name))
        if 1 - np.count_nonzero(~equal) / len(rarer) >= _MIN_AVOIDED:
            yield name, f"equals {target} in {equal.mean():.0%} of the cases"
        elif 1 - mistakes / len(rarer) >= _MIN_AVOIDED:
            yield name, f"alone gives {target} in {1 - mistakes / len(labels):.0%} of the cases"
        elif (share := _quoted_share(values, answers)) >= _MIN_QUOTED:
            # A text that lists every label gives none away.
            wrongly_quoted = _quoted_share([values[position] for position in rarer], [commonest] * len(rarer))
            if wrongly_quoted < 1 - _MIN_QUOTED:
                yield name, f"contains {target} in {share:.0%} of the cases"


def _codes(labels: Sequence[str]) -> Array:
    """A number from 0 that equal labels share."""
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels])


def _ranks(values: Array) -> Array:
    """Midranks: equal values share the mean of their places."""
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _bins(numbers: Array) -> Array:
    """Bins of about equal size, and a last one for missing values, which can give a result away too."""
    n_bins = min(_MAX_BINS, len(numbers) // _MIN_BIN_CASES)
    return np.where(np.isnan(numbers), n_bins, (_ranks(numbers) * n_bins // len(numbers))).astype(np.int64)


def _explained(groups: Array, values: Array) -> float:
    """The leave-one-out R squared of predicting each value by the mean of its group."""
    sizes = np.bincount(groups)[groups]
    others = (group_means(groups, values)[groups] * sizes - values) / np.maximum(sizes - 1, 1)
    return float(1 - ((values - np.where(sizes > 1, others, values.mean())) ** 2).mean() / values.var())


def _explained_where_known(numbers: Array, amounts: Array) -> float:
    """The square of Spearman's correlation over the cases that have the number, or 0 if they are too few."""
    known = ~np.isnan(numbers)
    if known.sum() < _MIN_CASES or not np.ptp(numbers[known]) or not np.ptp(amounts[known]):
        return 0.0
    return float(np.corrcoef(_ranks(numbers[known]), _ranks(amounts[known]))[0, 1] ** 2)


def _majority_mistakes(groups: Array, labels: Array) -> int:
    """How many labels are missed by predicting each as the commonest among the other cases of its group."""
    by_group: dict[int, list[int]] = {}
    for (group, _), count in Counter(zip(groups.tolist(), labels.tolist(), strict=True)).items():
        by_group.setdefault(group, []).append(count)
    right = 0
    for counts in by_group.values():
        first, second, *_ = sorted([*counts, 0], reverse=True)
        # With one of its own cases left out, the commonest label must still lead.
        right += first if first - 1 > second else 0
    return len(labels) - right


def _quoted_share(texts: Sequence[str], labels: Sequence[str]) -> float:
    """The share of the texts that contain their label."""
    pairs = zip(texts, labels, strict=True)
    is_quoted = [len(text) >= len(label) >= _MIN_LABEL_CHARS and fold(label) in fold(text) for text, label in pairs]
    return sum(is_quoted) / len(texts)


def _exact_share(predicted: Array, target: Array) -> float:
    """The share of cases that are matched. The target's commonest value is left out, since a constant matches it."""
    values, counts = np.unique(target, return_counts=True)
    varied = target != values[counts.argmax()]
    if len(values) <= 2 or np.count_nonzero(varied) < _MIN_CASES / 2:
        return 0.0
    return float((np.abs(predicted - target) <= _TOLERANCE * np.abs(target))[varied].mean())


def _formulas(numbers: Mapping[str, Array], target: Array) -> Iterator[tuple[str, float]]:
    """The sums, differences, products and ratios of two features that give the target, with how often."""
    cases = sample_positions(len(target), _MAX_PAIRED_CASES)
    columns = [(name, values[cases]) for name, values in list(numbers.items())[:_MAX_PAIRED]]
    for (first, a), (second, b) in combinations(columns, 2):
        with np.errstate(all="ignore"):
            formulas = {
                f"{first} + {second}": a + b,
                f"{first} - {second}": a - b,
                f"{second} - {first}": b - a,
                f"{first} * {second}": a * b,
                f"{first} / {second}": a / b,
                f"{second} / {first}": b / a,
            }
            shares = {formula: _exact_share(values, target[cases]) for formula, values in formulas.items()}
        if shares[best := max(shares, key=shares.__getitem__)] >= _MIN_EXACT_SHARE:
            yield best, shares[best]
