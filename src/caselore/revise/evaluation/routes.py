"""Scoring `route` against the best single agent."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from caselore.cases.errors import InputError, quote
from caselore.cases.records import Outcome
from caselore.cases.schema import Schema
from caselore.reuse import notes
from caselore.revise.evaluation.books import Casebook, Scratch
from caselore.revise.evaluation.counterfactual import Counterfactual, means
from caselore.revise.evaluation.history import Past
from caselore.revise.evaluation.judge import Mark
from caselore.revise.evaluation.splits import Split


class Routes:
    baseline, higher_is_better = "the best single agent", True

    def __init__(self, costs: Mapping[str, float], schema: Schema, scratch: Scratch) -> None:
        self._costs, self._schema, self._scratch = costs, schema, scratch
        self._worth: dict[str | None, float] = {None: 1.0} | {name: -cost for name, cost in costs.items()}
        self.needs = "an outcome that names its agent and has a success" + (" or a result in costs" if costs else "")
        self.metric = "mean utility" if costs else "success rate"

    def usable(self, past: Past) -> bool:
        return any(map(self._amounts, past.outcomes))

    def prepare(self, history: Sequence[Past]) -> None:
        agents = {each.agent for past in history for each in past.outcomes if self._amounts(each)}
        if len(agents) < 2:
            raise InputError(
                f"Only {quote(agents.pop())} has outcomes, so there is no choice to evaluate. Record another agent's."
            )

    def unreported(self, history: Sequence[Past]) -> list[str]:
        """A note for each cost that some agent has never reported."""
        tries = [(each.agent, self._amounts(each)) for past in history for each in past.outcomes if each.agent]
        agents = {agent for agent, amounts in tries if amounts}
        silent = {name: agents - {agent for agent, amounts in tries if name in amounts} for name in self._costs}
        return [notes.unreported(name, sorted(each)) for name, each in silent.items() if each]

    def marks(self, trained: Casebook, split: Split) -> Iterator[Mark]:
        record, earned = means(self._utilities(split.train).values()), self._utilities(split.peers)
        # An agent who had left by then, or had not yet come, was not a choice.
        candidates = sorted(record.keys() & {agent for each in earned.values() for agent in each})
        if not candidates:
            return
        best = max(candidates, key=record.__getitem__)
        costs = {name: cost for name, cost in self._costs.items() if name in trained.results}
        chosen = [
            trained.route(past.case.problem, past.asked, track=False, candidates=candidates, costs=costs).agent
            for past in split.test
        ]
        seen = [earned[past.case.id] for past in split.test]
        if all(agent in each for each in seen for agent in candidates):
            yield from (Mark(each[agent], each[best]) for each, agent in zip(seen, chosen, strict=True))
            return
        with self._scratch(self._schema) as peers:
            peers.retain_many(past.question() for past in split.peers)
            counterfactual = Counterfactual(peers, earned)
            for past, agent in zip(split.test, chosen, strict=True):
                yield counterfactual.mark(past, agent, best)

    def _amounts(self, outcome: Outcome) -> dict[str | None, float]:
        """The outcome's success, under None, and its results that have a cost."""
        given = {name: outcome.success if name is None else outcome.results.get(name) for name in self._worth}
        return {name: float(amount) for name, amount in given.items() if amount is not None and outcome.agent}

    def _utilities(self, cases: Sequence[Past]) -> dict[str | None, dict[str, float]]:
        """By case id, what each agent that tried it earned. An amount that was not reported counts as usual."""
        tries = [
            (past.case.id, each.agent, amounts)
            for past in cases
            for each in past.outcomes
            if each.agent and (amounts := self._amounts(each))
        ]
        pooled = means(amounts for *_, amounts in tries)
        usual = means({(agent, name): amount for name, amount in amounts.items()} for _, agent, amounts in tries)
        found: dict[str | None, dict[str, list[float]]] = {}
        for case_id, agent, amounts in tries:
            full = {name: amounts.get(name, usual.get((agent, name), mean)) for name, mean in pooled.items()}
            utility = sum(self._worth[name] * amount for name, amount in full.items())
            found.setdefault(case_id, {}).setdefault(agent, []).append(utility)
        return {case_id: {agent: fmean(each) for agent, each in got.items()} for case_id, got in found.items()}
