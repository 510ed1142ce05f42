"""Putting the advice together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from caselore import Match
from caselore.reviews import changes, modules, votes, wording
from caselore.reviews.advice import Advice, History, Precedent, Record, Reviewer
from caselore.reviews.changes import CHANGE, FAILED, Change, person
from caselore.reviews.measures import Measure, part_name
from caselore.reviews.scope import Scope

_PRECEDENTS, _AREAS, _NAMED = 5, 3, 5
# How many similar changes an overall rate is worth. It is large because they predict failure poorly.
_OVERALL_WORTH = 20
# The similarity that a failed precedent needs to be a signal, not counting that the author is the same.
_SIGNAL = 0.05


def advise(scope: Scope, change: Change, candidates: Sequence[str] | None, measure: Measure) -> Advice:
    known = changes.parts(change)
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
    areas = Counter(map(modules.module, files)).most_common(_AREAS)
    history = History(
        changes=overall.changes,
        failed=overall.failed,
        contributor=_counted(change.author, scope.within("author", eq=author)) if change.author else None,
        areas=tuple(_counted(area, scope.within("modules", any=[area])) for area, _ in areas),
    )
    base_rate = overall.failed / max(overall.changes, 1)
    signals = tuple(wording.signal(each) for each in precedents if _is_signal(each))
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
        notes=wording.no_history(scope) if is_empty else wording.notes(reviewers, precedents, reviewed, unplaced),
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
        reasons=wording.reasons(backing, sorted(touched), last_active),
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
