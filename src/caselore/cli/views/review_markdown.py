"""Advice on a change as a comment for a pull request."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from caselore.cli.views import reviews
from caselore.cli.views.phrases import one_line
from caselore.reviews.advice import Precedent
from caselore.reviews.checkout import Review

# By this line a job finds its earlier comment.
_MARKER = "<!-- caselore review -->"
_MARKUP = re.compile(r"[\\`*_~\[\]<>&|$]")
# Forges find mentions, references, addresses and emoji in the rendered text, where escapes are gone.
# So these are broken with an invisible word joiner.
_LINKED = re.compile(r"@|[#!](?=\d)|:(?=[\w/+-])|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def as_markdown(review: Review) -> str:
    advice = review.advice
    blocks = [_MARKER, f"### {_plain(reviews.heading(review))}"]
    if review.proposal and review.proposal.edits.files:
        blocks.append(f"Change: {_plain(reviews.summary(review))}")
    if advice.reviewers:
        headers = ["Suggested reviewer", "Votes", "Similar reviews that stayed", "All reviews that stayed", "Why"]
        blocks.append(_table(headers, (map(_plain, reviews.reviewer_row(each)) for each in advice.reviewers)))
    if advice.precedents:
        headers = ["Similar change", "Similarity", "Outcome", "People", "Shares", "Parts (weight)"]
        blocks.append(_table(headers, map(_precedent, advice.precedents)))
    if history := reviews.history(advice):
        blocks.append(_table(["History", "Changes", "Rejected or reverted"], (map(_plain, row) for row in history)))
    blocks += [f"**Signal:** {_plain(signal)}" for signal in advice.signals]
    blocks += [reviews.base_rate(advice)] if advice.signals else []
    blocks += [f"> Note: {_plain(note)}" for note in advice.notes]
    return "\n\n".join(blocks)


def _plain(text: str) -> str:
    """For anywhere but the start of a line."""
    joined = _LINKED.sub("\\g<0>\u2060", one_line(text, 800))
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", joined).replace("\u2060", "&NoBreak;")


def _precedent(precedent: Precedent) -> list[str]:
    name = _plain(precedent.title or precedent.id)
    if precedent.url and precedent.url.startswith(("https://", "http://")):
        name = f"[{name}]({quote(precedent.url[:2000], safe=':/?=#%+')})"
    else:
        name += f" ({_plain(precedent.id)})" if precedent.title else ""
    shared = ", ".join(precedent.shared_files)
    told = (reviews.outcome(precedent), reviews.people(precedent), shared, reviews.breakdown(precedent))
    return [name, f"{precedent.similarity:.2f}", *map(_plain, told)]


def _table(headers: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))
