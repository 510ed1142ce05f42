"""Which cases are repeats of one task. Held out one at a time, each would be predicted from its own twin."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from caselore.cases.records import Case
from caselore.cases.validation import encode_json
from caselore.reuse.holdout import PastCase

# The keys of meta by which logs and benchmarks name a task.
_TASK_KEY = re.compile(r"(?i)(?:task|instance|scenario|problem|question)(?:[_ -]?(?:id|name))?")
# The arguments that name what a run was about, such as a customer or an order.
_SUBJECT_KEY = re.compile(r".+(?:_id|Id)")
# A task's name or a subject that is in a larger share of the cases is a category, or a shared resource.
_MAX_SHARE = 0.1


def group_repeats(history: Sequence[PastCase]) -> list[list[PastCase]]:
    """The cases in groups, in stored order.

    Two cases are repeats if they ask the same in the same words, if their meta names the same task, or else if their
    steps are about the same subject.
    """
    labels = [set(_labels(past.case)) for past in history]
    counts = Counter(label for own in labels for label in own)
    parents = list(range(len(history)))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    first_with: dict[Hashable, int] = {}
    for place, (past, own) in enumerate(zip(history, labels, strict=True)):
        rare = [label for label in own if counts[label] <= _MAX_SHARE * len(history)]
        for key in [*rare, *_wording(past.case)]:
            parents[root(place)] = root(first_with.setdefault(key, place))
    groups: dict[int, list[PastCase]] = {}
    for place, past in enumerate(history):
        groups.setdefault(root(place), []).append(past)
    return list(groups.values())


def _wording(case: Case) -> Iterator[Hashable]:
    # Cases with features alone are often equal by chance.
    if words := (case.problem or "").casefold().split():
        yield " ".join(words), encode_json(sorted(case.features.items()))


def _labels(case: Case) -> Iterator[Hashable]:
    tasks = [
        (key, encode_json(value)) for key, value in case.meta.items() if _TASK_KEY.fullmatch(key) and value is not None
    ]
    subjects = (item for step in case.plan for item in step.params.items() if _SUBJECT_KEY.fullmatch(item[0]))
    yield from tasks or ((key, encode_json(value)) for key, value in subjects if value)
