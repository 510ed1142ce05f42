"""Signals and usage. Plain lines, since there may be one for each of many thousands of cases."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from caselore.cases.records import Feedback
from caselore.cases.wording import count, phrase
from caselore.cli.terminal import say
from caselore.cli.views.phrases import one_line
from caselore.revise.curation import Cited, Signal, Usage

_ADVICE = {
    "NEVER_RETRIEVED": "Reword them as people would ask, or retire them.",
    "HIGH_RETRIEVAL_LOW_QUALITY": "Rewrite or retire them.",
    "STALE": "Check that they still hold.",
    "NEVER_CITED": "Check that they answer the questions that find them.",
    "NEAR_DUPLICATE": "Merge or supersede them.",
}


def show_signals(signals: Sequence[Signal], about: Callable[[str], Sequence[str]] = lambda _: ()) -> None:
    """`about` gives further columns for a case's id."""
    for kind, group in groupby(signals, attrgetter("kind")):
        rows = [(f"  {one_line(each.case_id)}", _evidence(kind, each.evidence), *about(each.case_id)) for each in group]
        say(f"{kind}: {count(len(rows), 'case')}. {_ADVICE[kind]}")
        _aligned(rows)
        say("")
    say(f"{count(len(signals), 'signal')}." if signals else "No case needs attention.")


def _evidence(kind: str, evidence: Mapping[str, Any]) -> str:
    if kind == "NEAR_DUPLICATE":
        return f"overlaps {one_line(evidence['of'])} by {evidence['overlap']:.0%}"
    if kind == "NEVER_RETRIEVED":
        return f"{count(evidence['age_days'], 'day')} old"
    found = f"found {count(evidence['retrievals'], 'time')}"
    if kind == "HIGH_RETRIEVAL_LOW_QUALITY":
        return f"{found}; {evidence['low_ratings']:,} of {count(evidence['ratings'], 'rating')} below 0.5"
    return f"{found}, last on {evidence['last_retrieved'][:10]}"


def show_usage(usages: Sequence[Usage]) -> None:
    rows = [
        (
            one_line(each.case_id),
            usefulness(each),
            f"{each.confidence:.2f} ({each.outcome_count:,})",
            f"{each.citations:,}",
            f"{each.retrievals:,}",
            phrase(each.last_retrieved)[:10],
        )
        for each in usages
    ]
    listed(("case", "usefulness", "confidence", "cited", "retrieved", "last"), rows, "There are no active cases.")


def usefulness(usage: Usage) -> str:
    outdated = f", {usage.outdated_count:,} before a rewrite" if usage.outdated_count else ""
    return f"{usage.usefulness:.2f} ({usage.feedback_count:,}{outdated})"


def show_feedback(feedback: Sequence[Feedback]) -> None:
    rows = [
        (
            phrase(each.at)[:10],
            *map(one_line, (each.helped, each.revision, each.key, each.source)),
            " · ".join(one_line(text) for text in (each.context, each.note) if text),
        )
        for each in feedback
    ]
    listed(("date", "helped", "revision", "key", "source", "context"), rows, "The case has no feedback.")


def show_citations(citations: Sequence[Cited]) -> None:
    rows = [(phrase(each.at)[:10], *map(one_line, (each.case_id, each.source, each.by))) for each in citations]
    listed(("date", "case", "source", "by"), rows, "There are no such citations.")


def listed(headers: Sequence[str], rows: Sequence[Sequence[str]], otherwise: str) -> None:
    _aligned([headers, *rows] if rows else [[otherwise]])


def _aligned(rows: Sequence[Sequence[str]]) -> None:
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
