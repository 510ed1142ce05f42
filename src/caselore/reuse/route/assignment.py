"""Who usually takes such work: a kernel-weighted vote of the neighbours, whether or not their outcomes were judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import KernelEnsemble, ensemble_weights, kernel_weights
from caselore.reuse.neighbours import NO_AGENT, Related, Tuned, cache_key, entries_of

# From a kernel that hears most neighbours to one that hears only the nearest.
_POWERS = (1, 2, 4, 8, 16, 32)
# How many cases the agents' overall shares count as. The last stands for "work is handed out regardless of the case".
_PRIOR_STRENGTHS = np.array([0.1, 1, 10, 1e9])
# Evidence on similar cases is this much kernel weight: one case 70% as similar as the nearest, or four at half.
_MIN_EVIDENCE, _EVIDENCE_POWER = 0.24, 4
# Enough probes to choose among so few candidates, and enough agents to tell a kernel's worth.
_MAX_PROBES, _MAX_AGENTS = 500, 30
# Who takes a case is predictable if the neighbours beat the overall shares by this many standard errors.
_MIN_T_STATISTIC = 2.5
# With this few cases that cannot be shown either way, and it is assumed.
_MIN_CASES_TO_TEST = 30


class Shares(NamedTuple):
    """Each agent's part of the work, by agent code.

    Attributes:
        on_such_cases: Its share of cases like the query.
        overall: Its share of all cases.
        has_similar: Whether it took any case that is really similar.
        is_predictable: Whether who takes a case depends on the case.
        neighbours: The related cases that some agent took, the most similar first.
    """

    on_such_cases: Array
    overall: Array
    has_similar: Array
    is_predictable: bool
    neighbours: Found


class _AssignmentFit(NamedTuple):
    kernel: KernelEnsemble
    is_predictable: bool


_UNFITTED = _AssignmentFit(KernelEnsemble.unfitted(_POWERS, prior_strength=0.1), True)


def work_shares(block: QueryBlock, tuned: Tuned, n_agents: int) -> list[Shares]:
    """For each query, who takes cases like it, and who takes cases at all."""

    def train(view: View, parts: Sequence[str], pool: Array) -> _AssignmentFit:
        return _train(view, LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights, _MAX_PROBES))

    view, overall = block.view, overall_shares(block.view, n_agents)
    related = Related.among(block.nearest(tuned.k, _assigned_rows(view), tuned.weights))
    similarities = related.found.similarities
    distinct, positions = np.unique(related.rows, return_inverse=True)
    distinct_cases, agents, portions = _portions(view, distinct)
    cases, entries = entries_of(distinct_cases, positions)
    cells = related.queries[cases] * n_agents + agents[entries]

    def by_agent(amounts: Array | None) -> Array:
        return np.bincount(cells, amounts, len(block) * n_agents).reshape(len(block), n_agents)

    counts = by_agent(None)
    has_similar = by_agent(kernel_weights(similarities, _EVIDENCE_POWER)[related.mask][cases]) >= _MIN_EVIDENCE
    n_takers = np.count_nonzero(counts, axis=1)[:, None]
    shares = np.where(n_takers > 0, (counts > 0) / np.maximum(n_takers, 1), overall)
    # Where the same agents took every neighbour, no kernel can tell them apart.
    is_predictable = differs = counts.sum(axis=1) != related.mask.sum(axis=1) * n_takers[:, 0]
    if differs.any():
        key = ("assignment", cache_key(tuned))
        fit = fit_cache.fitted(view, key, _AssignmentFit, _assigned_rows, train) or _UNFITTED
        votes = fit.kernel.neighbour_shares(similarities)
        prior_shares = np.maximum(1 - votes.sum(axis=1, keepdims=True), 0)
        voted = by_agent(votes[related.mask][cases] * portions[entries]) + prior_shares * overall
        shares, is_predictable = np.where(differs[:, None], voted, shares), differs & fit.is_predictable
    return [
        Shares(shares[place], overall, has_similar[place], bool(is_predictable[place]), related.of(place))
        for place in range(len(block))
    ]


def _assigned_rows(view: View) -> Array:
    return view.tried_by(None)


def overall_shares(view: View, n_agents: int) -> Array:
    """By agent code, its share of the visible outcomes that name an agent."""

    def count() -> Array:
        log = view.index.outcomes
        is_visible = log.in_force(view.query.as_of) & (view.rows_of(log.slots.data) >= 0)
        counts = np.bincount(log.agents.data[is_visible] + 1, minlength=n_agents)
        counts[NO_AGENT] = 0
        return np.asarray(counts / max(counts.sum(), 1))

    return view.cached("overall shares", count)


def _portions(view: View, rows: Array) -> tuple[Array, Array, Array]:
    """Each distinct pair of a case and an agent who took it, with the agent's portion of that case."""
    log = view.index.outcomes
    cases, lines, _ = log.by_slot.of_each(view.index.slots.data[rows])
    agents = log.agents.data[lines] + 1
    is_named = log.in_force(view.query.as_of, lines) & (agents != NO_AGENT)
    pairs = np.unique(cases[is_named] << 32 | agents[is_named])
    cases, agents = pairs >> 32, pairs & 0xFFFFFFFF
    return cases, agents, 1 / np.bincount(cases)[cases]


def _train(view: View, sample: LeaveOneOut) -> _AssignmentFit:
    """Weigh the candidates by their Brier score on who took each probe."""
    cases, agents, portions = _portions(view, sample.pool)
    busiest = np.argsort(-np.bincount(agents, portions), kind="stable")[:_MAX_AGENTS]
    took = np.stack([np.bincount(cases, portions * (agents == agent), len(sample.pool)) for agent in busiest], axis=1)
    took = (took - took.mean(axis=0)).astype(np.float32)
    weights, truth = kernel_weights(sample.similarities, _POWERS), took[sample.probes]
    sums = (weights.transpose(1, 0, 2) @ took[sample.neighbours]).transpose(1, 0, 2)
    totals = weights.sum(axis=2, dtype=np.float64)[..., None]
    losses = np.array([((sums / (totals + strength) - truth) ** 2).sum(axis=2) for strength in _PRIOR_STRENGTHS])
    candidate_weights = ensemble_weights(losses.sum(axis=2) + 1e-9, len(truth), temperature=1.0)
    gains = (truth**2).sum(axis=1) - np.einsum("sp,spn->n", candidate_weights, losses)
    is_clear = gains.mean() > _MIN_T_STATISTIC * gains.std() / len(gains) ** 0.5 + 1e-6
    kernel = KernelEnsemble(_POWERS, _PRIOR_STRENGTHS, candidate_weights)
    return _AssignmentFit(kernel, bool(is_clear) or len(sample.pool) < _MIN_CASES_TO_TEST)
