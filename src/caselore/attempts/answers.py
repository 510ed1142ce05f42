"""Answering from memory: when a stored answer may take the place of a model's, and what that has saved."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from statistics import median
from typing import Any

from caselore.attempts.protocol import CasebookLike
from caselore.attempts.runs import REJECTED_IN, SAVED, SKIPPED_TOOLS, StoredAnswer, is_failed
from caselore.cases import validation
from caselore.cases.errors import quote
from caselore.cases.records import REUSED_FROM, Value, solution_outcomes
from caselore.cases.redaction import MASK
from caselore.cases.results import Match
from caselore.reuse.suggest.suggestion import Suggestion


class ReusePolicy:
    """Decides whether a suggestion that is sure enough may be given as the answer. `Attempt` explains the arguments."""

    def __init__(self, reuse: Any, reuse_tools: bool | Iterable[str], audit: Any) -> None:
        self.precision = None if reuse is None else validation.number(reuse, "reuse", 0, 1)
        self._allows_any_tool = reuse_tools is True
        self._tools = () if isinstance(reuse_tools, bool) else validation.names(reuse_tools, "A name in reuse_tools")
        self._audit = validation.number(audit, "audit", 0, 1)

    def review(self, suggestion: Suggestion, attempt_id: str) -> tuple[Suggestion, StoredAnswer | None]:
        """The suggestion and the answer to give; or the suggestion without its value, with a note that says why."""
        if suggestion.value is None:
            return suggestion, None
        behind_it = set(suggestion.options[0].precedents)
        sources = [match for match in suggestion.precedents if match.case.id in behind_it]
        if reason := self._objection(suggestion.value, sources, attempt_id):
            return replace(suggestion, value=None, notes=(*suggestion.notes, f"Not reused: {reason}.")), None
        saved, tools = _typical_results(sources), sorted(_tools_behind(sources))
        return suggestion, StoredAnswer(suggestion.value, str(sources[0].case.id), saved, tools)

    def _objection(self, value: Any, sources: Sequence[Match], attempt_id: str) -> str | None:
        if not sources:
            return "no stored case is behind it"
        tools = _tools_behind(sources).difference(self._tools)
        if tools and not self._allows_any_tool:
            return f"it was reached by calling {quote(min(tools))}, which may have side effects (see reuse_tools)"
        if MASK.encode() in validation.encode_json(value):
            return "part of it was masked as a credential"
        # Drawn from the id, so that a run which is resumed or repeated gets the same decision.
        draw = int.from_bytes(blake2b(attempt_id.encode(), digest_size=4).digest()) / 2**32
        return "this run is among those sent to the model to notice drift (see audit)" if draw < self._audit else None


def _tools_behind(sources: Sequence[Match]) -> set[str]:
    """The tools by which an answer was reached. A reused copy has no steps, so it names those that it skipped."""
    tools = {step.action for match in sources for step in match.case.plan}
    for match in sources:
        if isinstance(skipped := match.case.meta.get(SKIPPED_TOOLS), list):
            tools.update(map(str, skipped))
    return tools


def _typical_results(sources: Sequence[Match]) -> dict[str, float]:
    """What it took to reach the answer, by the median of the runs that worked it out."""
    amounts = defaultdict(list)
    for match in sources:
        is_reused = REUSED_FROM in match.case.meta
        reports = [match.case.meta.get(SAVED)] if is_reused else [o.results for o in solution_outcomes(match.outcomes)]
        for report in reports:
            for name, amount in _amounts(report).items():
                amounts[name].append(amount)
    return {name: median(values) for name, values in amounts.items()}


def _amounts(report: Any) -> dict[str, float]:
    """The numbers in a mapping that came from `meta`, where a caller may have put anything."""
    if not isinstance(report, Mapping):
        return {}
    return {name: amount for name, amount in report.items() if validation.is_number(amount)}


@dataclass(frozen=True, kw_only=True, slots=True)
class Savings(Value):
    """What answering from memory has saved.

    Attributes:
        cases: How many cases the casebook holds.
        reused: How many of them were answered from memory, each saving at least one call to a model.
        judged: How many of those answers have a verdict.
        wrong: How many of the verdicts are failures.
        rejected: How many more stored answers were rejected during a run, which then called the model after all.
        saved: The estimated total of each result, such as `tokens`, that the reused answers would have cost. Each
            counts for the median of the runs that first worked it out.
    """

    cases: int
    reused: int
    judged: int
    wrong: int
    rejected: int
    saved: Mapping[str, float]


def savings(book: CasebookLike) -> Savings:
    """Add up the cases that attempts answered from memory."""
    reused, rejected, verdicts = 0, 0, []
    saved: Counter[str] = Counter()
    for entry in book.scan({f"meta.{REUSED_FROM}": {"ne": None}}):
        if REJECTED_IN in entry.case.meta:
            rejected += 1
            continue
        reused += 1
        saved.update(_amounts(entry.case.meta.get(SAVED)))
        verdicts += [outcome.success for outcome in entry.outcomes if outcome.success is not None][-1:]
    wrong = sum(map(is_failed, verdicts))
    return Savings(
        cases=len(book), reused=reused, judged=len(verdicts), wrong=wrong, rejected=rejected, saved=dict(saved)
    )
