"""Advice on a code change, for the terminal or as a pull request comment."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated
from urllib import parse

from caselore.cases.errors import InputError, quote
from caselore.cases.format import pluralize
from caselore.cases.times import to_utc
from caselore.cli.commands import Argument, Option, UsageError
from caselore.cli.display import draw, note_lines, one_line, table, text
from caselore.cli.sources import Database, default_location
from caselore.cli.terminal import Output, spinner, warn
from caselore.files.streams import Stream, detect_encoding
from caselore.reviews import checkout
from caselore.reviews.advice import Advice, Precedent, Reviewer, join_first
from caselore.reviews.checkout import Review
from caselore.reviews.history import records
from caselore.reviews.settings import PRESETS
from caselore.reviews.votes import MAX_REVIEWERS_ASKED

if TYPE_CHECKING:
    from rich.console import RenderableType

_INDENT = 3
_MAX_OWNERS = 20
# A signal or a note may name many files, so it gets a longer line than other values.
_MAX_SENTENCE_CHARS = 800
_MAX_URL_CHARS = 2000
# By this line a job finds its earlier comment.
_MARKER = "<!-- caselore review -->"
_MARKUP = re.compile(r"[\\`*_~\[\]<>&|$]")
# Forges find mentions, references, addresses and emoji in the rendered text, where escapes are gone.
# So these are broken with an invisible word joiner.
_LINKED = re.compile(r"@|[#!](?=\d)|:(?=[\w/+-])|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def review(
    database: Database,
    output: Output,
    folder: Annotated[str, Argument(help="A folder of the repository.")] = ".",
    base: Annotated[str | None, Option(metavar="REF", help="The branch to be merged into.")] = None,
    diff: Annotated[str | None, Option(metavar="FILE", help="Review this diff. - is standard input.")] = None,
    prs: Annotated[str | None, Option(metavar="FILE", help="More history, from gh pr list --json.")] = None,
    author: Annotated[str | None, Option(metavar="WHO", help="The author's name, address or login.")] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The change's title.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only changes and people since a date, or an age: 90d.")
    ] = None,
    candidate: Annotated[list[str] | None, Option(metavar="WHO", help="Suggest only these people.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="WHO", help="Never suggest these people.")] = None,
    limit: Annotated[
        int | None, Option(min=1, max=MAX_REVIEWERS_ASKED, metavar="N", help="How many reviewers. Else 10.")
    ] = None,
    balance: Annotated[
        float | None, Option(min=0, max=2, metavar="POWER", help="Favour those with less to review. Try 0.5.")
    ] = None,
    max_changes: Annotated[
        int, Option(min=1, max=records.MAX_CHANGES, metavar="N", help="How far back to read.")
    ] = records.DEFAULT_CHANGES,
    preset: Annotated[
        str | None,
        Option(metavar="NAME", help=f"How to compare: {' or '.join(PRESETS)}. It is kept."),
    ] = None,
    tune: Annotated[bool, Option(help="First learn the weights from past reviews.")] = False,
    markdown: Annotated[bool, Option(help="Print a comment for a pull request.")] = False,
) -> None:
    """Show the precedents of this branch or a diff, and who should review it."""
    if markdown and output.as_json:
        raise UsageError("Give --markdown or --json, not both.")
    if diff == prs == "-":
        raise UsageError("Only one of --diff and --prs can be standard input.")
    if preset not in (None, *PRESETS):
        raise UsageError(f"--preset takes {' or '.join(PRESETS)}, not {quote(preset)}.")
    request = checkout.Request(
        folder=folder,
        open=partial(_reviews_database(database).open, create=True),
        book=database.book,
        base=base or None,
        diff=None if diff is None else partial(_read_text, diff),
        pulls=None if prs is None else partial(_read_text, prs),
        author=author,
        title=title,
        since=_parse_since(since) if since else None,
        candidates=candidate,
        exclude=exclude or (),
        limit=limit,
        balance=balance,
        max_changes=max_changes,
        preset=preset,
        tune=tune,
    )
    with spinner("Reading the history"):
        found = checkout.review(request)
    if markdown or output.as_json:
        # That output goes to a program, and whoever reads the job's log should know too.
        for failure in found.failures:
            warn(f"Degraded: {failure}")
    output.show(found.to_dict(), _as_markdown(found) if markdown else lambda: _show_review(found))


def _reviews_database(database: Database) -> Database:
    """By default reviews have a file of their own, since one more casebook would make other verbs ask for --book."""
    if database.location != default_location() or database.db or os.environ.get("CASELORE_DB"):
        return database
    return replace(database, db=os.path.join(os.path.dirname(database.location), "reviews.db"))


def _parse_since(since: str) -> datetime:
    if age := re.fullmatch(r"(\d{1,5}) ?d(?:ays?)?", since.strip()):
        return datetime.now(UTC) - timedelta(days=int(age[1]))
    try:
        return to_utc(since)
    except InputError:
        raise UsageError(
            f"--since takes a date such as 2026-03-01 or an age such as 90d, not {quote(since)}."
        ) from None


def _read_text(path: str) -> str:
    stream, data = Stream(path), bytearray()
    for block in stream.blocks():
        data += block
        if len(data) > records.MAX_INPUT_BYTES:
            raise stream.error(f"is larger than the limit of {records.MAX_INPUT_BYTES:,} bytes.")
    encoding = detect_encoding(lambda: iter([bytes(data)]))
    # A diff quotes files in any encoding, while its own lines are UTF-8.
    is_mixed = not encoding.startswith("utf") and b"\n@@ -" in data
    return data.decode("utf-8" if is_mixed else encoding, "backslashreplace")


# For the terminal


def _show_review(review: Review) -> None:
    advice = review.advice
    blocks: list[RenderableType] = [text(one_line(_heading(review)), "bold")]
    if review.proposal and review.proposal.edits.files:
        blocks.append(text(one_line(_change_summary(review))))
    if advice.reviewers:
        headers = ["reviewer", ">votes", ">similar reviews\nthat stayed", ">all reviews\nthat stayed", "why"]
        blocks += ["", table(headers, list(map(_reviewer_row, advice.reviewers)))]
    if advice.owners:
        blocks += ["", table(["code owner", "files"], _owner_rows(advice))]
    for rank, precedent in enumerate(advice.precedents, 1):
        blocks += ["", *_precedent_blocks(rank, precedent)]
    if history := _history_rows(advice):
        blocks += ["", table(["history", ">changes", ">rejected or reverted"], history)]
    if advice.signals:
        blocks += ["", *(text(one_line(signal, _MAX_SENTENCE_CHARS), "yellow") for signal in advice.signals)]
        blocks.append(text(_base_rate(advice)))
    draw(*blocks, *note_lines(advice.notes))


def _precedent_blocks(rank: int, precedent: Precedent) -> Iterator["RenderableType"]:
    name = text(f"{rank}. {one_line(precedent.title or precedent.id)}", "bold")
    yield text("").append(name).append(f"  similarity {precedent.similarity:.2f}")
    lines = {
        "change": f"{precedent.id}, {_outcome(precedent)}",
        "people": _people(precedent),
        "shares": ", ".join(precedent.shared_files),
        "parts": _breakdown(precedent),
    }
    rows = [[text(label, "dim"), one_line(line)] for label, line in lines.items() if line]
    yield table(["", ""], rows, indent=_INDENT)


# For a pull request


def _as_markdown(review: Review) -> str:
    advice = review.advice
    blocks = [_MARKER, f"### {_escape(_heading(review))}"]
    if review.proposal and review.proposal.edits.files:
        blocks.append(f"Change: {_escape(_change_summary(review))}")
    if advice.reviewers:
        headers = ["Suggested reviewer", "Votes", "Similar reviews that stayed", "All reviews that stayed", "Why"]
        blocks.append(
            _markdown_table(headers, (map(_escape, _reviewer_row(reviewer)) for reviewer in advice.reviewers))
        )
    if advice.owners:
        blocks.append(_markdown_table(["Code owner", "Files"], (map(_escape, row) for row in _owner_rows(advice))))
    if advice.precedents:
        headers = ["Similar change", "Similarity", "Outcome", "People", "Shares", "Parts (weight)"]
        blocks.append(_markdown_table(headers, map(_markdown_precedent, advice.precedents)))
    if history := _history_rows(advice):
        blocks.append(
            _markdown_table(["History", "Changes", "Rejected or reverted"], (map(_escape, row) for row in history))
        )
    blocks += [f"**Signal:** {_escape(signal)}" for signal in advice.signals]
    blocks += [_base_rate(advice)] if advice.signals else []
    blocks += [f"> Note: {_escape(note)}" for note in advice.notes]
    return "\n\n".join(blocks)


def _escape(text: str) -> str:
    """Text that markdown shows as it is, anywhere but at the start of a line."""
    joined = _LINKED.sub("\\g<0>\u2060", one_line(text, _MAX_SENTENCE_CHARS))
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", joined).replace("\u2060", "&NoBreak;")


def _markdown_precedent(precedent: Precedent) -> list[str]:
    name = _escape(precedent.title or precedent.id)
    if precedent.url and precedent.url.startswith(("https://", "http://")):
        name = f"[{name}]({parse.quote(precedent.url[:_MAX_URL_CHARS], safe=':/?=#%+')})"
    else:
        name += f" ({_escape(precedent.id)})" if precedent.title else ""
    shared = ", ".join(precedent.shared_files)
    cells = (_outcome(precedent), _people(precedent), shared, _breakdown(precedent))
    return [name, f"{precedent.similarity:.2f}", *map(_escape, cells)]


def _markdown_table(headers: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


# Phrases for both


def _heading(review: Review) -> str:
    subject = f"Review of {review.proposal.source}" if review.proposal else "No review advice"
    return subject + (" (degraded)" if review.advice.degraded else "")


def _change_summary(review: Review) -> str:
    if not review.proposal:
        return ""
    edits = review.proposal.edits
    lines = "" if edits.additions is None else f"+{edits.additions:,} -{edits.deletions:,}"
    facts = [review.title, review.author and f"by {review.author}", pluralize(len(edits.files), "file"), lines]
    return " · ".join(filter(None, facts))


def _reviewer_row(reviewer: Reviewer) -> list[str]:
    track_records = ((reviewer.similar, reviewer.support), (reviewer.overall, reviewer.count))
    stayed = ["-" if share is None else f"{round(share * total):,} of {total:,}" for share, total in track_records]
    votes = f"{reviewer.score:.0%}" if reviewer.score >= 0.01 else "<1%"
    return [one_line(reviewer.name), votes, *stayed, one_line("; ".join(reviewer.reasons))]


def _owner_rows(advice: Advice) -> list[list[str]]:
    owners = sorted(advice.owners, key=lambda owner: -len(owner.files))[:_MAX_OWNERS]
    rows = [[one_line(owner.name), one_line(join_first(owner.files, 3))] for owner in owners]
    return rows + [[f"and {len(advice.owners) - len(owners):,} more", ""]] * (len(advice.owners) > len(owners))


def _base_rate(advice: Advice) -> str:
    past = advice.history
    return f"Overall, {past.failed:,} of {pluralize(past.changes, 'change')} ({advice.base_rate:.1%}) failed."


def _outcome(precedent: Precedent) -> str:
    if precedent.reverted_at:
        return f"merged {precedent.at.date()}, reverted {precedent.reverted_at.date()}"
    return f"{precedent.outcome or 'from'} {precedent.at.date()}"


def _people(precedent: Precedent) -> str:
    roles = {"by": precedent.author, "reviewed by": ", ".join(precedent.reviewers)}
    return "; ".join(f"{role} {names}" for role, names in roles.items() if names)


def _breakdown(precedent: Precedent) -> str:
    """The similarity and weight of each part that adds something, the largest first."""
    parts = sorted(precedent.breakdown.items(), key=lambda item: -item[1].similarity * item[1].weight)
    adding = [(name, part) for name, part in parts if part.similarity * part.weight]
    return ", ".join(f"{name} {part.similarity:.2f} ({part.weight:.0%})" for name, part in adding)


def _history_rows(advice: Advice) -> list[list[str]]:
    past = advice.history
    rows = [(f"by {author.name}", author.changes, author.failed) for author in filter(None, [past.contributor])]
    rows += [(f"in {area.name}", area.changes, area.failed) for area in past.areas]
    rows += [("all", past.changes, past.failed)]
    return [[one_line(name), f"{changes:,}", f"{failed:,}"] for name, changes, failed in rows if past.changes]
