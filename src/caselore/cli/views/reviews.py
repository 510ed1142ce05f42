"""Advice on a change, for the terminal, and the phrases that the markdown shares."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from caselore.cases.wording import count
from caselore.cli.views.drawing import draw, noted, table, text
from caselore.cli.views.phrases import one_line
from caselore.reviews.advice import Advice, Precedent, Reviewer
from caselore.reviews.checkout import Review

if TYPE_CHECKING:
    from rich.console import RenderableType

_INDENT = 3


def show_review(review: Review) -> None:
    advice = review.advice
    blocks: list[RenderableType] = [text(one_line(heading(review)), "bold")]
    if review.proposal and review.proposal.edits.files:
        blocks.append(text(one_line(summary(review))))
    if advice.reviewers:
        headers = ["reviewer", ">votes", ">similar reviews\nthat stayed", ">all reviews\nthat stayed", "why"]
        blocks += ["", table(headers, list(map(reviewer_row, advice.reviewers)))]
    for rank, precedent in enumerate(advice.precedents, 1):
        blocks += ["", *_precedent(rank, precedent)]
    if rows_of_history := history(advice):
        blocks += ["", table(["history", ">changes", ">rejected or reverted"], rows_of_history)]
    if advice.signals:
        blocks += ["", *(text(one_line(signal, 800), "yellow") for signal in advice.signals)]
        blocks.append(text(base_rate(advice)))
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


def reviewer_row(reviewer: Reviewer) -> list[str]:
    records = ((reviewer.similar, reviewer.support), (reviewer.overall, reviewer.count))
    stayed = ["-" if share is None else f"{round(share * total):,} of {total:,}" for share, total in records]
    votes = f"{reviewer.score:.0%}" if reviewer.score >= 0.01 else "<1%"
    return [one_line(reviewer.name), votes, *stayed, one_line("; ".join(reviewer.reasons))]


def base_rate(advice: Advice) -> str:
    past = advice.history
    return f"Overall, {past.failed:,} of {count(past.changes, 'change')} ({advice.base_rate:.1%}) failed."


def outcome(precedent: Precedent) -> str:
    if precedent.reverted_at:
        return f"merged {precedent.at.date()}, reverted {precedent.reverted_at.date()}"
    return f"{precedent.outcome or 'from'} {precedent.at.date()}"


def people(precedent: Precedent) -> str:
    roles = {"by": precedent.author, "reviewed by": ", ".join(precedent.reviewers)}
    return "; ".join(f"{role} {names}" for role, names in roles.items() if names)


def breakdown(precedent: Precedent) -> str:
    """The similarity and weight of each part that adds something, the largest first."""
    parts = sorted(precedent.breakdown.items(), key=lambda each: -each[1].similarity * each[1].weight)
    adding = [(name, part) for name, part in parts if part.similarity * part.weight]
    return ", ".join(f"{name} {part.similarity:.2f} ({part.weight:.0%})" for name, part in adding)


def history(advice: Advice) -> list[list[str]]:
    past = advice.history
    rows = [(f"by {each.name}", each.changes, each.failed) for each in filter(None, [past.contributor])]
    rows += [(f"in {each.name}", each.changes, each.failed) for each in past.areas]
    rows += [("all", past.changes, past.failed)]
    return [[one_line(name), f"{changes:,}", f"{failed:,}"] for name, changes, failed in rows if past.changes]
