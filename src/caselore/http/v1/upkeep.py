"""Tuning, evaluating, revising and curating a casebook."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from caselore import Evaluation, RuleChange, Signal, Tuning
from caselore.http.access import require_write
from caselore.http.endpoints import Call, Operations, Strict
from caselore.http.v1 import paging
from caselore.http.v1.shapes import BOOK, Costs, Count, Days, Name, Names, Page, Paging
from caselore.revise.signals import Usage

api = Operations("Upkeep", BOOK)


class Job(Strict):
    job: Literal["route", "calibrate", "adapt"]
    result: Annotated[Name, Meta(description='The result to estimate, for "calibrate".')] | None = None


class Tune(Job):
    costs: Costs | None = None


class Evaluate(Tune):
    method: Literal["replay", "folds"] | None = None


class Untuned(Struct):
    untuned: bool


class Revise(Strict):
    rules: Annotated[list[dict[str, Any]], Meta(description='Else those in the state, under "rules".')] | None = None
    dry_run: bool = False


class Unrevise(Strict):
    ids: Names


class Signalling(Paging):
    min_days: Days = 30
    stale_days: Days = 90


class Compact(Strict):
    keep_days: Days = 90


@api.writes("POST", "/tune", lane="slow")
def tune(call: Call, body: Tune) -> Tuning:
    """Learn a job's settings, keeping them only if they win."""
    return call.book.tune(**body.arguments())


@api.writes("POST", "/untune")
def untune(call: Call, body: Job) -> Untuned:
    """Go back to a job's default settings, and say whether it had been tuned."""
    return Untuned(call.book.untune(**body.arguments()))


@api.reads("POST", "/evaluate", lane="slow")
def evaluate(call: Call, body: Evaluate) -> Evaluation:
    """Score a job on the casebook's own history, beside the obvious baseline."""
    return call.book.evaluate(**body.arguments())


@api.reads("POST", "/revise", lane="slow")
def revise(call: Call, body: Revise) -> list[RuleChange]:
    """Change cases by rules. A read-only token may only ask for a dry run."""
    if not body.dry_run:
        require_write(call.access)
    return call.book.revise(**body.arguments())


@api.writes("POST", "/unrevise")
def unrevise(call: Call, body: Unrevise) -> list[RuleChange]:
    """Reverse changes that rules made."""
    return call.book.unrevise(body.ids)


@api.reads("GET", "/changes")
def changes(call: Call, query: Paging) -> Page[RuleChange]:
    """List the changes that rules have made, the oldest first."""
    return paging.of_list(book := call.book, book.changes(), query, "changes")


@api.reads("GET", "/signals", lane="slow")
def signals(call: Call, query: Signalling) -> Page[Signal]:
    """List the cases that need attention."""
    days = {"min_days": query.min_days, "stale_days": query.stale_days}
    return paging.of_list(book := call.book, book.signals(**days), query, "signals", days)


@api.reads("GET", "/usage", lane="slow")
def usage(call: Call, query: Paging) -> Page[Usage]:
    """List how often each active case was found, cited and rated, the most useful first."""
    return paging.of_list(book := call.book, book.usage(), query, "usage")


@api.writes("POST", "/compact", lane="slow")
def compact(call: Call, body: Compact) -> Count:
    """Drop old retrievals from the log, and count them."""
    return Count(call.book.compact(body.keep_days))


@api.writes("POST", "/embed", lane="slow")
def embed(call: Call) -> Count:
    """Store the embeddings that are missing, and count them."""
    return Count(call.book.embed())
