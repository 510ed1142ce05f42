"""Advice on a change, for the terminal, and the phrases that the markdown shares."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from caselore.cli.views.drawing import bar, draw, noted, table, text
from caselore.cli.views.phrases import count, one_line
from caselore.reviews.advice import Advice, Precedent, Reviewer
from caselore.reviews.history.reviewing import Review

if TYPE_CHECKING:
    from rich.console import RenderableType

STAYED = "Stayed is the share of their reviews that were merged and not reverted: of similar changes, then of all."
_INDENT = 3


def show_review(review: Review) -> None:
    advice = review.advice
    blocks: list[RenderableType] = [text(one_line(heading(review)), "bold")]
    if review.proposal and review.proposal.edits.files:
        blocks.append(text(one_line(summary(review))))
    if advice.reviewers:
        rows = [[one_line(each.name), bar(each.score, "cyan"), stayed(each), why(each)] for each in advice.reviewers]
        blocks += ["", table(["reviewer", "score          ", "stayed", "why"], rows)]
        blocks += [text(STAYED, "dim")] if any(each.count for each in advice.reviewers) else []
    for rank, precedent in enumerate(advice.precedents, 1):
        blocks += ["", *_precedent(rank, precedent)]
    if rows_of_history := history(advice):
        blocks += ["", table(["history", ">changes", ">rejected or reverted"], rows_of_history)]
    if advice.signals:
        blocks += ["", *(text(one_line(signal, 800), "yellow") for signal in advice.signals)]
    draw(*blocks, *noted(advice.notes))


def _precedent(rank: int, precedent: Precedent) -> Iterator["RenderableType"]:
    name = text(f"{rank}. {one_line(precedent.title or precedent.id)}", "bold")
    yield text("").append(name).append(f"  similarity {precedent.similarity:.2f}")
    lines = {
        "change": f"{precedent.id}, {outcome(precedent)}",
        "people": people(precedent),
        "shares": ", ".join(precedent.shared_files),
        "parts": breakdown(precedent),
    }
    rows = [[text(label, "dim"), one_line(told)] for label, told in lines.items() if told]
    yield table(["", ""], rows, indent=_INDENT)


def heading(review: Review) -> str:
    subject = f"Review of {review.proposal.source}" if review.proposal else "No review advice"
    return subject + (" (degraded)" if review.advice.degraded else "")


def summary(review: Review) -> str:
    if not review.proposal:
        return ""
    edits = review.proposal.edits
    lines = "" if edits.additions is None else f"+{edits.additions:,} -{edits.deletions:,}"
    said = [review.title, review.author and f"by {review.author}", count(len(edits.files), "file"), lines]
    return " · ".join(filter(None, said))


def stayed(reviewer: Reviewer) -> str:
    if reviewer.overall is None:
        return "-"
    similar = "-" if reviewer.similar is None else f"{reviewer.similar:.0%}"
    return f"{similar}, {reviewer.overall:.0%} of {reviewer.count:,}"


def why(reviewer: Reviewer) -> str:
    return one_line("; ".join(reviewer.reasons))


def outcome(precedent: Precedent) -> str:
    if precedent.reverted_at:
        return f"merged {precedent.at.date()}, reverted {precedent.reverted_at.date()}"
    return f"{precedent.outcome or 'from'} {precedent.at.date()}"


def people(precedent: Precedent) -> str:
    roles = {"by": precedent.author, "reviewed by": ", ".join(precedent.reviewers)}
    return "; ".join(f"{role} {names}" for role, names in roles.items() if names)


def breakdown(precedent: Precedent) -> str:
    """Each part's similarity and weight, those that add most first."""
    parts = sorted(precedent.breakdown.items(), key=lambda each: -each[1].similarity * each[1].weight)
    return ", ".join(f"{name} {part.similarity:.2f} ({part.weight:.0%})" for name, part in parts if part.weight)


def history(advice: Advice) -> list[list[str]]:
    past = advice.history
    rows = [(f"by {each.name}", each.changes, each.failed) for each in filter(None, [past.contributor])]
    rows += [(f"in {each.name}", each.changes, each.failed) for each in past.areas]
    rows += [("all", past.changes, past.failed)]
    return [[one_line(name), f"{changes:,}", f"{failed:,}"] for name, changes, failed in rows if past.changes]
