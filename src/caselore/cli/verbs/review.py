"""Advice on a code change."""

import os
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from caselore.cases.errors import InputError, shown
from caselore.cases.times import instant
from caselore.cli import progress, terminal
from caselore.cli.commands import UsageError
from caselore.cli.database import Database, default_location
from caselore.cli.terminal import Output
from caselore.cli.views.review_markdown import as_markdown
from caselore.cli.views.reviews import show_review
from caselore.files.charsets import detect
from caselore.files.streams import Stream
from caselore.reviews import checkout
from caselore.reviews.history import limits
from caselore.reviews.measures import PRESETS


def review(
    database: Database,
    output: Output,
    folder: Annotated[str, typer.Argument(metavar="[FOLDER]", help="A folder of the repository.")] = ".",
    base: Annotated[str | None, typer.Option("--base", metavar="REF", help="The branch to be merged into.")] = None,
    diff: Annotated[
        str | None, typer.Option("--diff", metavar="FILE", help="Review this diff. - is standard input.")
    ] = None,
    prs: Annotated[
        str | None, typer.Option("--prs", metavar="FILE", help="More history, from gh pr list --json.")
    ] = None,
    author: Annotated[
        str | None, typer.Option("--author", metavar="WHO", help="The author's name, address or login.")
    ] = None,
    title: Annotated[str | None, typer.Option("--title", metavar="TEXT", help="The change's title.")] = None,
    since: Annotated[
        str | None, typer.Option("--since", metavar="TIME", help="Only changes since a date, or an age such as 90d.")
    ] = None,
    candidate: Annotated[
        list[str] | None, typer.Option("--candidate", metavar="WHO", help="Suggest only these people.")
    ] = None,
    max_changes: Annotated[
        int, typer.Option("--max-changes", min=1, max=limits.MOST_CHANGES, metavar="N", help="How far back to read.")
    ] = limits.CHANGES,
    preset: Annotated[
        str | None,
        typer.Option("--preset", metavar="NAME", help=f"How to compare: {' or '.join(PRESETS)}. It is kept."),
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="First learn the weights from past reviews.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")] = False,
) -> None:
    """Show the past changes most like this branch or a diff, how they turned out, and who should review it."""
    if markdown and output.as_json:
        raise UsageError("Give --markdown or --json, not both.")
    if diff == prs == "-":
        raise UsageError("Only one of --diff and --prs can be standard input.")
    if preset not in (None, *PRESETS):
        raise UsageError(f"--preset takes {' or '.join(PRESETS)}, not {shown(preset)}.")
    request = checkout.Request(
        folder=folder,
        open=partial(_own(database).open, create=True),
        book=database.book,
        base=base or None,
        diff=None if diff is None else partial(_text, diff),
        pulls=None if prs is None else partial(_text, prs),
        author=author,
        title=title,
        since=_start(since) if since else None,
        candidates=candidate,
        most=max_changes,
        preset=preset,
        tune=tune,
    )
    with progress.spinner("Reading the history"):
        found = checkout.review(request)
    if markdown or output.as_json:
        # That output goes to a program, and whoever reads the job's log should know too.
        for failure in found.failures:
            terminal.note(f"Degraded: {failure}")
    output.show(found.to_dict(), as_markdown(found) if markdown else lambda: show_review(found))


def _own(database: Database) -> Database:
    """A file of its own by default, since one more casebook would make other verbs ask for --book."""
    if database.location != default_location() or database.db or os.environ.get("CASELORE_DB"):
        return database
    return replace(database, db=os.path.join(os.path.dirname(database.location), "reviews.db"))


def _start(since: str) -> datetime:
    if age := re.fullmatch(r"(\d{1,5}) ?d(?:ays?)?", since.strip()):
        return datetime.now(UTC) - timedelta(days=int(age[1]))
    try:
        return instant(since)
    except InputError:
        raise UsageError(
            f"--since takes a date such as 2026-03-01 or an age such as 90d, not {shown(since)}."
        ) from None


def _text(path: str) -> str:
    stream, data = Stream(path), bytearray()
    for block in stream.blocks():
        data += block
        if len(data) > limits.INPUT_BYTES:
            raise stream.error(f"is larger than the limit of {limits.INPUT_BYTES:,} bytes.")
    encoding = detect(lambda: iter([bytes(data)]))
    # A diff quotes files in any encoding, while its own lines are UTF-8.
    is_mixed = not encoding.startswith("utf") and b"\n@@ -" in data
    return data.decode("utf-8" if is_mixed else encoding, "backslashreplace")
