"""Composing a plan from precedents, with notes on what speaks against it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.records import PASS_MARK, Step, Value
from caselore.cases.results import Match
from caselore.cases.schema import PROBLEM
from caselore.cases.validation import token
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import Found, View
from caselore.reuse import notes
from caselore.reuse.adapt.changes import Evidence, PlanChange, assign_agent, drop_if_failing, explain_differences
from caselore.reuse.adapt.consensus import Votes, casebook_votes, edit_similarity, median_sequence, neighbour_votes
from caselore.reuse.adapt.continuation import NextStep, PastPlans, likeliest_ending, next_steps
from caselore.reuse.adapt.library import MAX_STEPS, TOO_LONG, Actions, PlanLibrary
from caselore.reuse.adapt.params import agreed_params
from caselore.reuse.neighbours import Tuned, tuned_settings

TUNING_KEY = "adapt"
# Plans vary a great deal, so a vote needs many neighbours. The kernel decides how many really count.
DEFAULTS = Tuned(k=200)
PLAN_NEED = Need(pools=lambda settings: [Pool("plan", tuning_key=TUNING_KEY)])

# As many precedents, or actions in a note, as a person will read.
_MAX_PRECEDENTS = _MAX_QUOTED_ACTIONS = 10
# Ties all vote up to this many, which is plenty to tell how they lean.
_MAX_TIES = 1000
# Changes that rest on fewer cases get a note.
_MIN_CASES_FOR_CHANGES = 3
# A category decides the plan if this share of cases follow the commonest plan of their value.
_DECISIVE_PURITY = 0.8
# A case is of the query's task from this similarity, and of another task under this share of the nearest one's.
_SAME_TASK_SIMILARITY, _OTHER_TASK_SHARE = 0.4, 0.5
# Under this, a plan is "unlikely to work". From there to the pass mark it is a toss-up.
_UNLIKELY_SUCCESS = 0.45
# For the expected success: the kernel's power, over cases and over plans alike, and how many cases the prior counts as.
_SUCCESS_POWER, _SUCCESS_PRIOR_STRENGTH = 4, 2


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan(Value):
    """The steps to follow for a new problem.

    Attributes:
        id: Pass this to `explain`, or to `record_feedback`.
        steps: The steps that remain, in order, each with its agent and the params on which similar cases agree.
        next: What may come next, the likeliest first. An action of None stands for "finished".
        success: How often such a plan worked on such cases, from 0 to 1. None if no such case was judged.
        changes: How the steps differ from the casebook's typical plan and its usual agents, and why.
        precedents: The nearest cases that have a plan, the most similar first.
        notes: Where the evidence is thin, or speaks against the plan.
    """

    id: str
    steps: tuple[Step, ...]
    changes: tuple[PlanChange, ...]
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]
    next: tuple[NextStep, ...] = ()
    success: float | None = None


def adapt(view: View, agents: Sequence[str] | None, without: Sequence[str], done: Sequence[str]) -> tuple[Plan, Array]:
    """The plan, and the rows of its precedents.

    Args:
        view: The query's view.
        agents: The agents who are available, or None for all.
        without: Actions to leave out.
        done: The actions taken so far, in order.
    """
    library, tuned = PlanLibrary.for_view(view), tuned_settings(view, TUNING_KEY, DEFAULTS)
    planned, voting = library.planned_rows(view), library.voting_rows(view)
    sentences = list(view.cached("notes on plans", lambda: _casebook_notes(view, library)))
    if not planned.any():
        return Plan(id=view.id, steps=(), changes=(), precedents=(), notes=tuple(sentences)), np.empty(0, np.int64)

    # The neighbours vote for a sequence of actions.
    neighbours = _neighbours(view, planned, tuned)
    voters = neighbours if voting is planned else _neighbours(view, voting, tuned)
    if failed_tries := _failures_at_unsolved_task(view, neighbours, voters):
        sentences.append(
            "Nothing has worked on a task like this one, so these are the steps that were tried, in "
            f"{notes.count_cases(len(failed_tries.rows))} that failed."
        )
    taken: Actions = ()
    if done:
        past = PastPlans.of(library, failed_tries.rows) if failed_tries else PastPlans.for_view(view, library)
        taken, unknown = _known_actions(library, past, done)
        sentences += [f"No plan to go by has the action {quote(name)}, so it was passed over." for name in unknown]
    if taken:
        endings = past.endings(library, taken, failed_tries or voters)
        # The typical plan is a whole one, so there is nothing to compare the rest with.
        typical = chosen = likeliest_ending(endings)
    elif failed_tries:
        votes = Votes.tally(library.codes.data[failed_tries.rows], failed_tries.similarities)
        endings = Counter(dict(zip(votes.sequences(library), votes.shares.tolist(), strict=True)))
        # The typical plan is another task's.
        typical = chosen = median_sequence(library, votes)
    else:
        votes = neighbour_votes(view, library, voters, tuned) if len(voters.rows) else casebook_votes(view, library)
        endings = Counter(dict(zip(votes.sequences(library), votes.shares.tolist(), strict=True)))
        typical = view.cached(
            ("typical plan", library), lambda: median_sequence(library, casebook_votes(view, library))
        )
        chosen = median_sequence(library, votes) if len(voters.rows) else typical
        sentences += _overruled_category_notes(view, library, chosen)

    # Steps that fail or are unwanted are dropped, and each of the rest gets an agent.
    evidence, names = Evidence(view, library, _union(neighbours, voters)), library.action_names.tokens
    dropped = _dropped_actions(evidence, chosen + typical, set(without))
    changes = [change for change in explain_differences(evidence, typical, chosen) if change.action not in dropped]
    sentences += _few_cases_notes(changes)
    chosen = tuple(action for action in chosen if names[action] not in dropped)
    assigned = {names[action]: assign_agent(evidence, action, agents) for action in dict.fromkeys(chosen)}
    agent_of = {name: assignment.agent for name, assignment in assigned.items()}
    changes = [
        change if change.kind == "drop" else replace(change, agent=agent_of[change.action]) for change in changes
    ]
    changes += dropped.values()
    changes += [assignment.change for assignment in assigned.values() if assignment.change]

    precedents = neighbours.part(slice(_MAX_PRECEDENTS))
    if not len(precedents.rows):
        precedents = view.nearest(_MAX_PRECEDENTS, voting, tuned.weights)
    sentences += notes.query_notes(view, precedents.rows, tuned.weights)
    if view.query.parts and not len(voters.rows) and not failed_tries:
        sentences.append(
            "No plan that worked has a case like this one, so this starts from the casebook's typical plan."
        )
    sentences += [assignment.note for assignment in assigned.values() if assignment.note]
    success = _expected_success(view, evidence, taken + chosen)
    sentences += _failed_plan_notes(view, evidence, taken + chosen) or _low_success_notes(view, precedents, success)
    params = agreed_params(view, evidence, taken, chosen)
    if left_out := list(dict.fromkeys(name for _, varying in params for name in varying)):
        sentences.append(
            f"Params that differ from case to case are left for you to fill: {notes.list_names(left_out)}."
        )
    skipped = {code for name in (*dropped, *without) if (code := library.action_names.code(name)) is not None}
    sentences += _unknown_name_notes(view, library, without, agents or ())
    plan = Plan(
        id=view.id,
        steps=tuple(
            Step(action=names[action], agent=agent_of[names[action]], params=kept)
            for action, (kept, _) in zip(chosen, params, strict=True)
        ),
        next=next_steps(library, endings, skipped),
        success=success,
        changes=tuple(changes),
        precedents=view.matches(precedents, tuned.weights),
        notes=tuple(sentences),
    )
    return plan, precedents.rows


def _neighbours(view: View, eligible: Array, tuned: Tuned) -> Found:
    """The nearest related rows and those that tie with them: the nearest first, and of equals the newest."""
    if not view.query.parts:
        return Found(np.empty(0, np.int64), np.empty(0))
    found = view.leaders(tuned.k, eligible, tuned.weights)
    found = found.part(found.similarities > 0)
    order = np.lexsort((-view.index.slots.data[found.rows], -view.index.created.data[found.rows], -found.similarities))
    return found.part(order[: tuned.k + _MAX_TIES])


def _failures_at_unsolved_task(view: View, neighbours: Found, voters: Found) -> Found | None:
    """The failed cases of the query's task, if whatever worked is so much further away that it did another task.

    Only a problem's text names a task. Features describe circumstances, and what worked in others is worth trying.
    """
    nearest = neighbours.similarities.max(initial=0)
    if PROBLEM not in view.query.parts or nearest < _SAME_TASK_SIMILARITY:
        return None
    floor = _OTHER_TASK_SHARE * nearest
    if voters.similarities.max(initial=0) >= floor:
        return None
    return neighbours.part(neighbours.similarities >= floor)


def _union(first: Found, second: Found) -> Found:
    extra = second.part(~np.isin(second.rows, first.rows))
    return Found(*map(np.concatenate, zip(first, extra, strict=True)))


def _dropped_actions(evidence: Evidence, actions: Actions, without: set[str]) -> dict[str, PlanChange]:
    dropped = {}
    for action in dict.fromkeys(actions):
        name = evidence.action_name(action)
        if name in without:
            dropped[name] = PlanChange(kind="drop", action=name, reason=f"{quote(name)} was left out on request.")
        elif change := drop_if_failing(evidence, action):
            dropped[name] = change
    return dropped


def _known_actions(library: PlanLibrary, past: PastPlans, names: Sequence[str]) -> tuple[Actions, list[str]]:
    """The codes of those of these actions that some past plan has, and a few of the other names."""
    known = past.actions
    codes = [library.action_names.code(name) for name in names]
    unknown = dict.fromkeys(name for name, code in zip(names, codes, strict=True) if code not in known)
    return tuple(code for code in codes if code is not None and code in known), list(unknown)[: notes.MAX_LISTED]


def _expected_success(view: View, evidence: Evidence, plan: Actions) -> float | None:
    """The mean success of similar cases with a similar plan, shrunk toward that of similar cases with any plan.

    The plan was drawn from the cases that worked. So where it has a lone success among failures, those must count.
    """
    successes = view.solution_success()[evidence.rows]
    closeness = evidence.closeness if evidence.closeness.any() else np.ones(len(successes))
    cases = (~np.isnan(successes) & (closeness > 0)).nonzero()[0]
    if not len(cases):
        return None
    successes, weights = successes[cases], np.maximum(closeness[cases] ** _SUCCESS_POWER, 1e-300)
    codes, groups = np.unique(evidence.library.codes.data[evidence.rows[cases]], return_inverse=True)
    likeness = edit_similarity([plan], [evidence.library.sequences[code] for code in codes.tolist()])[0, groups]
    alike = weights * likeness.astype(np.float64) ** _SUCCESS_POWER
    prior = np.average(successes, weights=weights)
    return round(
        float((alike @ successes + _SUCCESS_PRIOR_STRENGTH * prior) / (alike.sum() + _SUCCESS_PRIOR_STRENGTH)), 6
    )


# Notes.


def _casebook_notes(view: View, library: PlanLibrary) -> list[str]:
    sentences, planned = [], library.planned_rows(view)
    if skipped := np.count_nonzero(view.visible & (library.codes.data == TOO_LONG)):
        sentences.append(f"Plans of more than {MAX_STEPS:,} steps are not used, which leaves out {skipped:,}.")
    if not planned.any():
        problem = "No case has a plan to go by." if view.visible.any() else "There are no cases to go by."
        # Dropping a filter would not help where no case at all has a plan.
        sentences.append(problem + (notes.filter_hint(view) if view.index.actions.vocabulary.tokens else ""))
    elif (view.solution_success()[planned] < PASS_MARK).all():
        sentences.append("Every case with a plan failed, so this plan is drawn from failures.")
    return sentences


def _failed_plan_notes(view: View, evidence: Evidence, chosen: Actions) -> list[str]:
    """A note if this very sequence has mostly failed on such cases. The vote cannot tell, as failures have none."""
    successes, library = view.solution_success()[evidence.rows], evidence.library
    cases = ((library.codes.data[evidence.rows] == library.code(chosen)) & ~np.isnan(successes)).nonzero()[0]
    passed = successes[cases] >= PASS_MARK
    if passed.all():
        return []
    rate = evidence.rate(cases, passed)
    return [f"This plan failed in {rate.describe(failures=True)}."] if 2 * rate.total < rate.tries else []


def _low_success_notes(view: View, precedents: Found, success: float | None) -> list[str]:
    if success is None or success >= PASS_MARK:
        return []
    n_failed = np.count_nonzero(view.solution_success()[precedents.rows] < PASS_MARK)
    outlook = "is unlikely to work" if success < _UNLIKELY_SUCCESS else "may well fail"
    return [
        f"This plan {outlook}: its expected success is {success:.0%}, "
        f"and {n_failed} of the {len(precedents.rows)} nearest cases failed."
    ]


def _few_cases_notes(changes: Sequence[PlanChange]) -> list[str]:
    count = len({case_id for change in changes for case_id in change.precedents})
    if not 0 < count < _MIN_CASES_FOR_CHANGES:
        return []
    return [f"The changes to the typical plan rest on only {notes.count_cases(count)}."]


class _ContingencyTable(NamedTuple):
    """How often each value of a category came with each sequence, with an element for each pair that occurs.

    `purity` is the share of cases that follow the commonest sequence of their value.
    """

    values: Array
    sequences: Array
    counts: Array
    purity: float

    @classmethod
    def count_pairs(cls, view: View, library: PlanLibrary, column: CategoryColumn) -> "_ContingencyTable":
        rows, n_sequences = library.voting_rows(view) & (column.codes.data > 0), len(library.sequences)
        pairs = column.codes.data[rows] * np.int64(n_sequences) + library.codes.data[rows]
        pairs, counts = np.unique(pairs, return_counts=True)
        values, sequences = np.divmod(pairs, n_sequences)
        starts = np.diff(values, prepend=-1).nonzero()[0]
        # One case of each value is set aside, or a value seen once would seem to foretell its plan.
        agreeing = np.maximum.reduceat(counts, starts).sum() - len(starts) if len(starts) > 1 else 0
        return cls(values, sequences, counts, float(agreeing / max(counts.sum() - len(starts), 1)))


def _overruled_category_notes(view: View, library: PlanLibrary, chosen: Actions) -> list[str]:
    """A note if the category that best foretells plans points to another sequence than the one that won."""
    columns = {
        name: column
        for name in view.query.parts
        if isinstance(column := view.index.columns[name], CategoryColumn) and view.schema.parts[name].weight
    }
    tables = {
        name: view.cached(("plans by", name, library), partial(_ContingencyTable.count_pairs, view, library, column))
        for name, column in columns.items()
    }
    name = max(tables, key=lambda name: tables[name].purity, default=None)
    if name is None or tables[name].purity < _DECISIVE_PURITY:
        return []
    value, table = view.query.parts[name], tables[name]
    with_value = table.values == columns[name].vocabulary.code(token(value))
    sequences, counts = table.sequences[with_value], table.counts[with_value]
    if not with_value.any() or library.code(chosen) in sequences or 2 * counts.max() <= counts.sum():
        return []
    usual = [quote(library.action_names.tokens[action]) for action in library.sequences[sequences[counts.argmax()]]]
    listed = ", ".join(usual[:_MAX_QUOTED_ACTIONS]) + ("…" if len(usual) > _MAX_QUOTED_ACTIONS else "")
    return [
        f"{name} usually decides the plan, and {counts.max():,} of {counts.sum():,} cases with {name} "
        f'{quote(value)} took {listed} instead. Ask by {name} alone, or tune "adapt".'
    ]


def _unknown_name_notes(view: View, library: PlanLibrary, actions: Sequence[str], agents: Sequence[str]) -> list[str]:
    """Notes on the actions and agents in a request that no visible plan has."""

    def visible_names() -> tuple[set[str], set[str]]:
        # The library's own vocabularies also hold names from cases that this query may not see.
        steps = library.steps(library.planned_rows(view).nonzero()[0])
        return (
            {library.action_names.tokens[code] for code in np.bincount(steps.actions).nonzero()[0].tolist()},
            {library.agent_names.tokens[code] for code in np.bincount(steps.agents).nonzero()[0].tolist()} - {""},
        )

    def unknown(names: Sequence[str], known: set[str], template: str) -> list[str]:
        missing = [name for name in names if name not in known][: notes.MAX_LISTED]
        spellings = sorted(known)[: notes.MAX_SPELLINGS] if missing else []
        return [template.format(quote(name)) + notes.spelling_hint(name, spellings) for name in missing]

    if not actions and not agents:
        return []
    known_actions, known_agents = view.cached("names in plans", visible_names)
    return [
        *unknown(actions, known_actions, "No plan has the action {}, so leaving it out changed nothing."),
        *unknown(agents, known_agents, "No step has been taken by {}."),
    ]
