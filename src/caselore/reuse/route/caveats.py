"""Notes on a routing: why this agent, and where the figures rest on little.

`ranked` has the eligible candidates' codes by name, the best first.
"""

from collections.abc import Iterator, Mapping, Sequence

from caselore.cases.errors import quote
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import NumberColumn
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.route.assignment import overall_shares
from caselore.reuse.route.forecast import UNKNOWN_AGENT, Forecast, Forecasts
from caselore.reuse.route.policy import Policy

# With less than half a close case behind it, an agent has not done such work.
_MIN_SUPPORT_FOR_EXPERIENCE = 0.5


def no_precedent_notes(view: View, precedents: Array, forecasts: Forecasts) -> Iterator[str]:
    if view.query.parts and forecasts and not len(precedents):
        yield "No case resembles the query, so this goes by overall records. Name the candidates who can do the work."


def choice_notes(names: Sequence[str], policy: Policy, order: Sequence[int]) -> Iterator[str]:
    (best, *others), worth, habit, eligible = policy.ranking, policy.worth, policy.habit, policy.eligible
    as_good = [other for other in others if eligible[other] and worth[other] >= worth[best] - policy.bonus[best]]
    if any(habit[other] < habit[best] for other in as_good):
        yield f"Success does not tell the agents apart, and {quote(names[best])} takes {habit[best]:.0%} of such work."
    if passed_over := [quote(names[other]) for other in others if not eligible[other] and worth[other] > worth[best]]:
        yield f"Passed over, having done little or none of such work: {notes.list_names(passed_over)}."
    if failed := [quote(names[agent]) for agent in policy.failed]:
        yield f"The figures allow for the failure of {notes.list_names(failed)}."
    if len(order) < min(policy.tries, int(eligible.sum())):
        yield "A further try is not expected to be worth its cost."


def unreported_cost_note(result: str, agents: Sequence[str]) -> str:
    return (
        f"With no {quote(result)} reported, {notes.list_names([quote(agent) for agent in agents])} got the figure of "
        "all agents pooled. Record 0 for work that is free."
    )


def spelling_notes(view: View, names: Sequence[str], codes: Array) -> Iterator[str]:
    unknown = [name for name, code in zip(names, codes.tolist(), strict=True) if code == UNKNOWN_AGENT]
    if unknown:
        known = view.index.outcomes.agent_names.tokens
        visible = overall_shares(view, len(known) + 2)[1:].nonzero()[0].tolist()[: notes.MAX_SPELLINGS]
        others = [known[place] for place in visible if known[place] not in names]
        for name in unknown[: notes.MAX_LISTED]:
            if hint := notes.spelling_hint(name, others):
                yield f"No outcome names {quote(name)}.{hint}"


def cost_notes(
    view: View, forecasts: Forecasts, costs: Mapping[str, float], ranked: Mapping[str, int]
) -> Iterator[str]:
    active = [name for name, code in ranked.items() if any(each.records.counts[code] for each in forecasts.values())]
    for result in costs:
        if result not in forecasts:
            yield f"No outcome has the result {quote(result)} yet, so its cost was ignored."
        elif silent := [name for name in active if not forecasts[result].records.counts[ranked[name]]]:
            yield unreported_cost_note(result, silent)
    has_no_trend = any(name in forecasts and not forecasts[name].follows_trend for name in costs)
    if has_no_trend and (outside := [name for name in view.query.parts if _is_outside(view, name)]):
        yield (
            f"Expected results are those of the nearest cases, and do not follow {notes.list_names(outside)} beyond "
            "them. calibrate does, for one agent at a time."
        )


def _is_outside(view: View, name: str) -> bool:
    """Whether this part of the query is a number beyond all those stored."""
    column = view.index.columns[name]
    if not isinstance(column, NumberColumn) or not column.feature.traits.numeric or not column.feature.weight:
        return False
    low, high = column.extent()
    return bool(view.query.parts[name] < low or view.query.parts[name] > high)


def success_notes(view: View, judged: Forecast | None, ranked: Mapping[str, int]) -> Iterator[str]:
    if judged is None:
        yield "No outcome has been judged yet, so success is the same for all."
        return
    for name, code in ranked.items():
        if judged.has_changed[code]:
            yield f"{quote(name)} has changed lately on such cases, so its older outcomes count little."
    if unjudged := [quote(name) for name, code in ranked.items() if not judged.records.counts[code]]:
        yield f"With no judged outcomes, {notes.list_names(unjudged)} got the figures of all agents pooled."
    if not view.query.parts:
        return
    best, best_code = next(iter(ranked.items()))
    new_agents = [name for name, code in ranked.items() if judged.is_new_to_such_cases[code]]
    someone_has_experience = judged.support[list(ranked.values())].max() >= 1
    lacks_experience = judged.support[best_code] < _MIN_SUPPORT_FOR_EXPERIENCE
    if judged.records.counts[best_code] and lacks_experience and someone_has_experience:
        yield f"{quote(best)} leads on its record elsewhere. If it cannot do this work, name the candidates."
        new_agents = [name for name in new_agents if name != best]
    if new_agents:
        names = notes.list_names([quote(name) for name in new_agents])
        yield f"With few outcomes on such cases, the figures of {names} rest on other work."
