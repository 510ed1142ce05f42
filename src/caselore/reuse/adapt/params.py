"""The params of a proposed plan: those on which similar cases agree.

A param that differs from case to case, such as a customer's id, belongs to the past case and not to the plan.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from caselore.cases.failures import has_failed
from caselore.cases.validation import encode_json
from caselore.retrieve.view import View
from caselore.reuse.adapt.changes import Evidence
from caselore.reuse.adapt.library import Actions

# A param is compared across this many of the nearest cases that took the step, and kept if this share agree.
_COMPARED_CASES, _MIN_AGREEMENT = 12, 0.8
# Fewer cases cannot show that an id varies, so there it is told by its look: an address, or several digits.
_MIN_CASES_TO_TRUST_AN_ID = 3
_ID_VALUE = re.compile(r"\w@\w|\d{3}")
_ID_NAME = re.compile(r"(?:^|_)ids?$|[a-z]I[Dd]s?$")

Params = Mapping[str, Any]


def agreed_params(view: View, evidence: Evidence, done: Actions, chosen: Actions) -> list[tuple[Params, list[str]]]:
    """For each chosen step, its params and the names of those that were left out.

    An action's nth step is compared with its nth good use in each past plan, or with the last if there are fewer.
    """

    @cache
    def body(case: int) -> dict[str, Any]:
        return view.bodies(evidence.rows[[case]])[0]

    def uses(cases: Sequence[int], action: int, turn: int) -> Iterator[tuple[str | None, Params]]:
        name = evidence.action_name(action)
        for case in cases:
            steps = [step for step in body(case)["plan"] if step["action"] == name and not has_failed(step)]
            yield body(case).get("problem"), steps[min(turn, len(steps) - 1)].get("params", {})

    good, turns = evidence.steps.take(~evidence.steps.failed), Counter(done)
    found: list[tuple[Params, list[str]]] = []
    for action in chosen:
        cases = np.unique(good.cases[good.actions == action])
        source = cases[evidence.is_voter[cases]][:1].tolist()
        params: Params = next((params for _, params in uses(source, action, turns[action])), {})
        others = list(uses(cases[:_COMPARED_CASES].tolist(), action, turns[action])) if params else []
        kept = {name: value for name, value in params.items() if _is_agreed(name, value, others)}
        found.append((kept, [name for name in params if name not in kept]))
        turns[action] += 1
    return found


def _is_agreed(name: str, value: Any, uses: Sequence[tuple[str | None, Params]]) -> bool:
    # Repeats of one task agree on everything, so they count once.
    distinct = {(problem or place, encode_json(params.get(name))) for place, (problem, params) in enumerate(uses)}
    n_agreeing = sum(other == encode_json(value) for _, other in distinct)
    if n_agreeing < _MIN_CASES_TO_TRUST_AN_ID and _looks_like_id(name, value):
        return False
    return n_agreeing >= _MIN_AGREEMENT * len(distinct)


def _looks_like_id(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(_looks_like_id(key, item) for key, item in value.items())
    if isinstance(value, list):
        return any(_looks_like_id(name, item) for item in value)
    return bool(_ID_NAME.search(name) or (isinstance(value, str) and _ID_VALUE.search(value)))
