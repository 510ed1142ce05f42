"""Advice on one change: reviewers, precedents, history and risk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from caselore import Match
from caselore.cases.format import pluralize
from caselore.cases.records import Value
from caselore.cases.results import Part
from caselore.reviews import changes, votes
from caselore.reviews.changes import CHANGE, FAILED, Change, person
from caselore.reviews.settings import Measure, part_name
from caselore.reviews.votes import Backing, Scope


@dataclass(frozen=True, kw_only=True, slots=True)
class Precedent(Value):
    """A similar past change. `at` is when it closed, and `shared_files` names up to five that both changes touch."""

    id: str
    title: str | None
    url: str | None
    repo: str | None
    author: str | None
    reviewers: tuple[str, ...]
    at: datetime
    outcome: str | None
    reverted_at: datetime | None
    similarity: float
    breakdown: Mapping[str, Part]
    shared_files: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Reviewer(Value):
    """Someone to ask. `score` is their share of the votes.

    `similar` is how often the similar changes that they reviewed were merged and stayed, out of `support`.
    `overall` is that rate over all `count` of their reviews, and `success` is what to expect, from both. Each is None
    if nothing is recorded. `precedents` are the ids of the changes that speak most for them, and
    `last_active` is when the newest of all that do closed.
    """

    name: str
    score: float
    reasons: tuple[str, ...]
    last_active: datetime
    success: float | None
    similar: float | None
    support: int
    overall: float | None
    count: int
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Record(Value):
    """How many past changes with a known outcome a contributor or module has, and how many of them `failed`."""

    name: str
    changes: int
    failed: int


@dataclass(frozen=True, kw_only=True, slots=True)
class History(Value):
    """All the changes in scope, those of the author if one was named, and those of the modules touched most."""

    changes: int = 0
    failed: int = 0
    contributor: Record | None = None
    areas: tuple[Record, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Advice(Value):
    """`risk` is the chance that the change is rejected or reverted, and `base_rate` the share of all that were.

    `signals` words the similar changes that failed. `notes` says what limits the advice. It is `degraded`, and
    empty, if the history could not be read.
    """

    reviewers: tuple[Reviewer, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    history: History = field(default_factory=History)
    risk: float = 0.0
    base_rate: float = 0.0
    signals: tuple[str, ...] = ()
    has_risk_signals: bool = False
    notes: tuple[str, ...] = ()
    degraded: bool = False


def _some(names: Sequence[str], shown: int) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def _reviewer_reasons(backing: Backing, files: Sequence[str], last_active: datetime) -> tuple[str, ...]:
    counts = {"reviewed": len(backing.reviewed), "wrote": len(backing.authored)}
    said = [f"{verb} {pluralize(amount, 'similar change')}" for verb, amount in counts.items() if amount]
    if not said:
        return (f"worked on other changes, last on {last_active.date()}",)
    if files:
        said.append(f"worked on {_some([path.rpartition('/')[2] for path in files], 2)}")
    return (*said, f"last on {last_active.date()}")


def _risk_signal(precedent: Precedent) -> str:
    title = f' "{precedent.title}"' if precedent.title else ""
    when = f" on {precedent.reverted_at.date()}" if precedent.reverted_at else ""
    return f"A similar change, {precedent.id}{title}, was {precedent.outcome}{when}."


def no_history(scope: Scope) -> tuple[str, ...]:
    if len(scope.book):
        return ("No past change is in this repository and time window.",)
    return ("No past changes are recorded yet.",)


def _limit_notes(
    reviewers: Sequence[Reviewer], precedents: Sequence[Precedent], reviewed: bool, unplaced: Sequence[str]
) -> tuple[str, ...]:
    said = []
    if not reviewers:
        said.append("Nobody who could be asked has reviewed or written a past change.")
    elif not reviewed:
        said.append(
            f"No reviewers are recorded, so these are authors of {'similar' if precedents else 'other'} changes."
        )
    if not precedents:
        said.append(
            "No past change is similar" + (", so these are the people most active lately." if reviewers else ".")
        )
    if unplaced:
        said.append(f"No similar or recent change speaks for {_some(unplaced, 10)}.")
    return tuple(said)


_PRECEDENTS, _AREAS, _NAMED = 5, 3, 5
# How many similar changes an overall rate is worth. It is large because they predict failure poorly.
_OVERALL_WORTH = 20
# The similarity that a failed precedent needs to be a signal, not counting that the author is the same.
_SIGNAL = 0.05


def advise(scope: Scope, change: Change, candidates: Sequence[str] | None, measure: Measure) -> Advice:
    known = changes.comparison_parts(change)
    parts = {name: value for name, value in known.items() if name in measure.weights}
    author, files = known.get("author"), known.get("paths", [])
    nearest = scope.nearest(parts, _PRECEDENTS, votes.UNRELATED) if parts else ()
    precedents = tuple(_precedent(match, set(files)) for match in nearest)

    cast = votes.cast_by(votes.others(scope, author, candidates), parts, measure)
    reviewed = any(vote.match.case.meta.get("reviewers") for vote in cast)
    allowed = None if candidates is None else set(map(person, candidates))
    backings = {
        name: backing
        for name, backing in votes.tally(cast, measure.authorship if reviewed else 1).items()
        if name != author and (allowed is None or name in allowed)
    }
    leaders = list(backings)[: votes.SUGGESTED]
    options = scope.records([CHANGE, *leaders])
    total = sum(backing.total for backing in backings.values())
    reviewers = tuple(_reviewer(backings[name], total, options[name], set(files)) for name in leaders)

    overall = _record("", options[CHANGE])
    areas = Counter(map(changes.module_of, files)).most_common(_AREAS)
    history = History(
        changes=overall.changes,
        failed=overall.failed,
        contributor=_counted(change.author, scope.within("author", eq=author)) if change.author else None,
        areas=tuple(_counted(area, scope.within("modules", any=[area])) for area, _ in areas),
    )
    base_rate = overall.failed / max(overall.changes, 1)
    signals = tuple(_risk_signal(each) for each in precedents if _is_signal(each))
    unplaced = [name for name in candidates or () if person(name) not in (*backings, author)]
    is_empty = not cast and not scope.nearest({}, 1)
    return Advice(
        reviewers=reviewers,
        precedents=precedents,
        history=history,
        risk=_risk(precedents, base_rate),
        base_rate=base_rate,
        signals=signals,
        has_risk_signals=bool(signals),
        notes=no_history(scope) if is_empty else _limit_notes(reviewers, precedents, reviewed, unplaced),
    )


def _precedent(match: Match, files: set[str]) -> Precedent:
    change = changes.from_entry(match)
    return Precedent(
        id=str(change.id),
        title=change.title,
        url=change.url,
        repo=change.repo,
        author=change.author,
        reviewers=change.reviewers or (),
        at=votes.closed(match),
        outcome=change.outcome,
        reverted_at=change.reverted_at,
        similarity=match.similarity,
        breakdown={part_name(name): part for name, part in match.breakdown.items()},
        shared_files=tuple(sorted(files.intersection(change.files))[:_NAMED]),
    )


def _is_signal(precedent: Precedent) -> bool:
    content = sum(part.similarity * part.weight for name, part in precedent.breakdown.items() if name != "author")
    return precedent.outcome in FAILED and content >= _SIGNAL


def _reviewer(backing: votes.Backing, total: float, option: Any, files: set[str]) -> Reviewer:
    matches, similar = [vote.match for vote in backing.votes], [*backing.reviewed, *backing.authored]
    touched = {path for match in matches for path in files.intersection(match.case.features.get("paths", ()))}
    last_active, ids = max(map(votes.closed, matches)), {match.case.id for match in similar}
    held = [each.success for match in backing.reviewed for each in match.outcomes if each.key == CHANGE]
    kept = sum(map(bool, held))
    return Reviewer(
        name=backing.name,
        score=backing.total / total,
        reasons=_reviewer_reasons(backing, sorted(touched), last_active),
        last_active=last_active,
        success=_drawn_to(option.success, kept, len(held)) if option.count else None,
        similar=kept / len(held) if held else None,
        support=len(held),
        overall=option.overall,
        count=option.count,
        precedents=tuple(str(match.case.id) for match in matches if match.case.id in ids)[:_NAMED],
    )


def _record(name: str, option: Any) -> Record:
    return Record(name=name, changes=option.count, failed=round(option.count * (1 - (option.overall or 0))))


def _counted(name: str, scope: Scope) -> Record:
    return _record(name, scope.records([CHANGE])[CHANGE])


def _risk(precedents: Sequence[Precedent], base_rate: float) -> float:
    judged = [(each.similarity, each.outcome in FAILED) for each in precedents if each.outcome]
    failed = sum(similarity for similarity, has_failed in judged if has_failed)
    return _drawn_to(base_rate, failed, sum(similarity for similarity, _ in judged))


def _drawn_to(overall: float, hits: float, tries: float) -> float:
    return (hits + _OVERALL_WORTH * overall) / (tries + _OVERALL_WORTH)
